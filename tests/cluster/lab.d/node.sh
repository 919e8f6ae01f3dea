# One node's programs. Sourced by `lab`. Each function takes the node's number, and runs in the
# node's directory and its network, mount and UTS namespaces.

isolate_node() {
  local dir name
  hostname "node$1"
  mount --bind "/run/node$1" /run
  for dir in /opt /var/log /var/lib/kubelet /var/lib/cni; do
    mkdir -p $dir && mount -t tmpfs tmpfs $dir
  done
  # The kubelet rewrites these machine-wide settings at start; give it private copies instead.
  for name in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    cat "/proc/sys/$name" >"/run/${name##*/}"
    mount --bind "/run/${name##*/}" "/proc/sys/$name"
  done
}

start_runtime() {
  mkdir cni
  cni_config "$1" >cni/10-pods.conflist
  cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$PWD/cni"
END
  containerd --config containerd.toml >containerd.log 2>&1 &
  await ctr version
  ctr --namespace k8s.io images import "$state/pause.tar"
}

# As with kubeadm, the kubelet asks the API server who may call it, and signs its own certificate.
start_kubelet() {
  : >resolv.conf
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: true}
  x509: {clientCAFile: $state/kubelet-client.crt}
authorization: {mode: Webhook}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
# Without those control groups, the kubelet panics when it takes a pod to need resizing.
featureGates: {InPlacePodVerticalScaling: false}
enforceNodeAllocatable: []
failSwapOn: false
evictionHard: {}
imageGCHighThresholdPercent: 100
resolvConf: $PWD/resolv.conf
clusterDNS: [$(address4 1)]
clusterDomain: cluster.local
END
  # As on any node, a kubelet that dies is started again. httplog logs each request to it.
  # It has a high priority, so that it answers for its pods' counters on a busy machine too.
  for _ in 1 2 3; do
    nice -n -10 kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$(address4 "$1"),$(address6 "$1")" \
      --node-labels "topology.kubernetes.io/zone=zone$1" --vmodule httplog=3 && break
  done >kubelet.log 2>&1 &
}

# kube-proxy reaches the API server through a relay, which is what `lab lag` slows down.
# Both have a high priority, so that a busy machine adds little lag of its own.
start_kube_proxy() {
  echo 0 >lag
  nice -n -10 python3 "$self.d/relay.py" 6444 "$(address4 1)" 6443 lag >relay.log 2>&1 &
  await grep -q listening relay.log
  nice -n -10 kube-proxy --kubeconfig "$KUBECONFIG" --master https://localhost:6444 --cluster-cidr $pods4,$pods6 \
    --conntrack-max-per-core 0 >kube-proxy.log 2>&1 &
  echo $! >kube-proxy.pid
}
