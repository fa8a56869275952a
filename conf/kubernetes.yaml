# What a job needs in its namespace: kubectl apply --filename conf/kubernetes.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bpe-spark
---
# The driver starts and removes its executors' pods, and what belongs to them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bpe-spark
rules:
  - apiGroups: [""]
    resources: [pods, services, configmaps, persistentvolumeclaims]
    verbs: [create, get, list, watch, patch, update, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: bpe-spark
subjects:
  - kind: ServiceAccount
    name: bpe-spark
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: bpe-spark
---
# Only bpe-spark's pods may connect to bpe-spark's pods. Spark picks some ports at random, so
# none is named. What the pods may connect to is left to the namespace's other policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bpe-spark
spec:
  podSelector:
    matchLabels:
      app: bpe-spark
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app: bpe-spark
