# This machine, reachable on loopback only. With no config you get the same, sized by --workers and --memory-limit.
cluster: distributed.LocalCluster
options:
  n_workers: 2
  threads_per_worker: 1
  memory_limit: 2GB  # Of each worker.
  security: true  # TLS, with a certificate made for this run. Loopback is open to the machine's other users.
  host: 127.0.0.1
  dashboard_address: 127.0.0.1:8787
