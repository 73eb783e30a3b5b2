# One worker for each GPU of this machine, on loopback. Use it with --device cuda. Needs dask-cuda.
cluster: dask_cuda.LocalCUDACluster
options:
  # CUDA_VISIBLE_DEVICES: 0,1
  threads_per_worker: 4  # Some read while one computes.
  security: true  # TLS, with a certificate made for this run. Loopback is open to the machine's other users.
  host: 127.0.0.1
  dashboard_address: 127.0.0.1:8787
