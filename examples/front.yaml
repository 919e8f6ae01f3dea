# wakegate creates the Service storefront, which always leads through it to the pods of shop.
#   kubectl apply -f examples/apps/shop.yaml -f examples/front.yaml
# On the demo's cluster: kubectl exec client -- wget -qO- storefront.NAMESPACE
apiVersion: wakegate.dev/v1alpha1
kind: Activation
metadata: {name: shop}
spec:
  service: shop
  front: storefront
  scale:
    target: {kind: Deployment, name: shop}
