# Trains on the cluster of cluster.yaml. Each retry goes on from the checkpoint.
apiVersion: batch/v1
kind: Job
metadata:
  name: dboost-train
spec:
  backoffLimit: 6
  podFailurePolicy:
    rules:
      # An eviction or a preemption is not the job's fault, and uses up no retry.
      - action: Ignore
        onPodConditions: [{ type: DisruptionTarget, status: "True" }]
  # Two pods must not write the checkpoint at once.
  podReplacementPolicy: Failed
  template:
    metadata:
      labels: { app.kubernetes.io/name: dboost-train }
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: train
          image: registry.example.com/dboost:0.1.0
          args:
            - dboost
            - train
            - $(DATA)
            - --target=$(TARGET)
            - --n-estimators=$(STAGES)
            - --scheduler=tcp://dboost-scheduler:8786
            - --wait-for-workers=$(WORKERS)
            - --checkpoint=$(RUN)/checkpoint
            - --output=$(RUN)/model.json
          env:
            - { name: DATA, value: "s3://your-bucket/data/" }
            - { name: RUN, value: "s3://your-bucket/runs/first" }
            - { name: TARGET, value: label }
            - { name: STAGES, value: "500" }
            - { name: WORKERS, value: "4" }
          envFrom:
            - secretRef: { name: dboost-storage }
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
