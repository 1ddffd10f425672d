# Only the cluster's own pods, the job and the Dask operator may connect to the cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dboost
spec:
  podSelector:
    matchLabels: { dask.org/cluster-name: dboost }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { dask.org/cluster-name: dboost }
        - podSelector:
            matchLabels: { app.kubernetes.io/name: dboost-train }
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: dask-operator }
