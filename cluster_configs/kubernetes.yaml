# Join the cluster that the Dask operator makes from kubernetes/daskcluster.yaml:
#   kubectl create secret generic dask-tls --from-file=$HOME/.dask-tls
#   kubectl apply -f cluster_configs/kubernetes/daskcluster.yaml
#   kubectl port-forward service/daskgmm-scheduler 8786 8787
# The class dask_kubernetes.operator.KubeCluster is not used because it talks to its scheduler without TLS.
scheduler: tls://127.0.0.1:8786
wait: 15 minutes  # Give up after this long with no worker.
dask:
  distributed.comm.require-encryption: true
  distributed.comm.tls.ca-file: $HOME/.dask-tls/cert.pem
  distributed.comm.tls.client.cert: $HOME/.dask-tls/cert.pem
  distributed.comm.tls.client.key: $HOME/.dask-tls/key.pem
