# Start a scheduler and workers over SSH. Needs asyncssh here, and on every host this Python and these
# certificate files at the same paths (docs/clusters.md shows how to make them).
cluster: distributed.SSHCluster
options:
  hosts: [node1.example, node1.example, node2.example]  # The first runs the scheduler, the others a worker each.
  scheduler_options:
    protocol: tls
    port: 8786
    dashboard_address: 127.0.0.1:8787
  worker_options:
    protocol: tls
    dashboard_address: 127.0.0.1:0
dask:
  distributed.comm.require-encryption: true
  distributed.comm.tls.ca-file: $HOME/.dask-tls/cert.pem
  distributed.comm.tls.client.cert: $HOME/.dask-tls/cert.pem
  distributed.comm.tls.client.key: $HOME/.dask-tls/key.pem
  distributed.comm.tls.scheduler.cert: $HOME/.dask-tls/cert.pem
  distributed.comm.tls.scheduler.key: $HOME/.dask-tls/key.pem
  distributed.comm.tls.worker.cert: $HOME/.dask-tls/cert.pem
  distributed.comm.tls.worker.key: $HOME/.dask-tls/key.pem
