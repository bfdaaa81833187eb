# kubectl apply -k etc/sidecar, once the images of the Dockerfile are where the cluster can pull them.
resources: [kubernetes.yaml]
configMapGenerator:
  - name: slotgate
    files: [slotgate.conf]
    # A new config is for `slotgate reload`. With a new name it would replace the pod.
    options: { disableNameSuffixHash: true }
