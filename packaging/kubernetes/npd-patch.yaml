# Gives node-problem-detector's pods the client, the agent's socket and npd-monitor.json:
#   kubectl -n kube-system create configmap gpuagent-npd --from-file npd-monitor.json
#   kubectl -n kube-system patch daemonset node-problem-detector --patch-file npd-patch.yaml
# Then add to its command: --config.custom-plugin-monitor=/etc/gpuagent-npd/npd-monitor.json
apiVersion: apps/v1
kind: DaemonSet
spec:
  template:
    spec:
      initContainers:
        - name: gpuagent-client
          image: gpuagent:0.1.0
          command: [cp, /usr/bin/gpuagent, /opt/gpuagent/]
          volumeMounts: [{name: gpuagent-client, mountPath: /opt/gpuagent}]
      containers:
        - name: node-problem-detector
          volumeMounts:
            - {name: gpuagent-client, mountPath: /opt/gpuagent, readOnly: true}
            - {name: gpuagent-socket, mountPath: /run/gpuagent-node}
            - {name: gpuagent-npd, mountPath: /etc/gpuagent-npd, readOnly: true}
      volumes:
        - name: gpuagent-client
          emptyDir: {}
        - name: gpuagent-socket
          hostPath: {path: /run/gpuagent-node, type: DirectoryOrCreate}
        - name: gpuagent-npd
          configMap: {name: gpuagent-npd}
