# A Dask cluster for the Dask operator. Set the image, and create the Secret dboost-storage.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dboost
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: scheduler
          image: &image registry.example.com/dboost:0.1.0
          args: [dask, scheduler, --host=0.0.0.0, --port=8786, "--dashboard-address=0.0.0.0:8787"]
          ports: [{ name: tcp-comm, containerPort: 8786, protocol: TCP },
                  { name: http-dashboard, containerPort: 8787, protocol: TCP }]
          readinessProbe:
            httpGet: { port: http-dashboard, path: /health }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
    service:
      # Dask runs whatever code it is sent: never make this a LoadBalancer or a NodePort.
      type: ClusterIP
      selector:
        dask.org/cluster-name: dboost
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm }
        - { name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard }
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: *pod-security
      containers:
        - name: worker
          image: *image
          # The operator sets DASK_SCHEDULER_ADDRESS and DASK_WORKER_NAME.
          args:
            - dask
            - worker
            - $(DASK_SCHEDULER_ADDRESS)
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=8
            - --memory-limit=15GiB
            - --local-directory=/scratch
            - --dashboard-address=127.0.0.1:0
          envFrom:
            - secretRef: { name: dboost-storage }
          resources:
            requests: { cpu: "8", memory: 16Gi }
            limits: { memory: 16Gi }
          securityContext: *container-security
          volumeMounts:
            - { name: scratch, mountPath: /scratch }
      volumes:
        # Rows that do not fit in memory. Add the storageClassName of a local SSD if there is one.
        - name: scratch
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests: { storage: 100Gi }
