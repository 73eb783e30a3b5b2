# Join a scheduler that is already running, over TLS. It keeps running afterwards.
# docs/clusters.md shows how to make the certificate and start the scheduler and its workers.
scheduler: tls://scheduler.example:8786
wait: 5 minutes  # Give up after this long with no worker.
dask:
  distributed.comm.require-encryption: true
  distributed.comm.tls.ca-file: $HOME/.dask-tls/cert.pem
  distributed.comm.tls.client.cert: $HOME/.dask-tls/cert.pem
  distributed.comm.tls.client.key: $HOME/.dask-tls/key.pem
