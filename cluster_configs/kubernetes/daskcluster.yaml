# For `kubectl apply`; see ../kubernetes.yaml. The image must hold your version of daskgmm.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: daskgmm
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: &image registry.example/daskgmm:0.3.0
          args: [dask, scheduler, --protocol=tls, --port=8786, "--dashboard-address=127.0.0.1:8787",
                 --tls-ca-file=/tls/cert.pem, --tls-cert=/tls/cert.pem, --tls-key=/tls/key.pem]
          ports:
            - {name: tcp-comm, containerPort: 8786}
            - {name: http-dashboard, containerPort: 8787}
          volumeMounts: &mounts [{name: tls, mountPath: /tls, readOnly: true}]
      volumes: &volumes [{name: tls, secret: {secretName: dask-tls}}]
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: daskgmm, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard}
  worker:
    replicas: 4
    spec:
      containers:
        - name: worker
          image: *image
          args: [dask, worker, "tls://daskgmm-scheduler:8786", --name=$(DASK_WORKER_NAME), --nthreads=8,
                 --memory-limit=16GB, --no-dashboard, "--dashboard-address=127.0.0.1:0",
                 --tls-ca-file=/tls/cert.pem, --tls-cert=/tls/cert.pem, --tls-key=/tls/key.pem]
          resources:
            limits: {cpu: "8", memory: 16G}
          volumeMounts: *mounts
      volumes: *volumes
