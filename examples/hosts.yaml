# Two services that share a host on wakegate's shared port. Each sleeps by itself.
#   kubectl apply -f examples/apps/shop.yaml -f examples/apps/backend.yaml -f examples/hosts.yaml
# On the demo's cluster: kubectl exec client -- wget -qO- --header 'Host: shop.example.com' wakegate.wakegate/api
apiVersion: wakegate.dev/v1alpha1
kind: Activation
metadata: {name: shop}
spec:
  service: shop
  hosts: [shop.example.com]
  scale:
    target: {kind: Deployment, name: shop}
---
apiVersion: wakegate.dev/v1alpha1
kind: Activation
metadata: {name: api}
spec:
  service: api
  hosts: [shop.example.com]
  match: [{pathPrefix: /api}]
  scale:
    target: {kind: Deployment, name: api}
