# The Helm chart with its default values. Do not edit: `make manifest` writes it.
---
# Source: fpgaplugin/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: "fpgaplugin"
  labels:
    app.kubernetes.io/name: fpgaplugin
    app.kubernetes.io/instance: "fpgaplugin"
    app.kubernetes.io/version: "0.2.0"
    # The other levels forbid hostPath volumes, and the DaemonSet would silently get no pods.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged

---
# Source: fpgaplugin/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: fpgaplugin
  namespace: "fpgaplugin"
  labels:
    app.kubernetes.io/name: fpgaplugin
    app.kubernetes.io/instance: "fpgaplugin"
    app.kubernetes.io/version: "0.2.0"
data:
  config.yaml: |
    {}

---
# Source: fpgaplugin/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fpgaplugin
  namespace: "fpgaplugin"
  labels:
    app.kubernetes.io/name: fpgaplugin
    app.kubernetes.io/instance: "fpgaplugin"
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fpgaplugin
      app.kubernetes.io/instance: "fpgaplugin"
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # When two instances overlap, the old one's exit makes the kubelet drop the new one.
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: fpgaplugin
        app.kubernetes.io/name: fpgaplugin
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: default
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service named fpgaplugin would set FPGAPLUGIN_* variables
      terminationGracePeriodSeconds: 15
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - effect: NoSchedule
        operator: Exists
      containers:
        - name: fpgaplugin
          image: "localhost/fpgaplugin:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [serve]
          env:
            - name: FPGAPLUGIN_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: FPGAPLUGIN_API
              value: "device-plugin"
            - name: FPGAPLUGIN_CONFIG
              value: "/etc/fpgaplugin/config.yaml"
            - name: FPGAPLUGIN_DEV_ROOT
              value: "/host/dev"
            - name: FPGAPLUGIN_METRICS_ADDRESS
              value: ":9464"
            - name: FPGAPLUGIN_MODE
              value: "af"
            - name: FPGAPLUGIN_NAMING
              value: "id"
            - name: FPGAPLUGIN_NODE_MODE_ANNOTATION
              value: "false"
            - name: FPGAPLUGIN_PLUGIN_DIR
              value: "/var/lib/kubelet/device-plugins"
            - name: FPGAPLUGIN_STATE_DIR
              value: "/var/lib/fpgaplugin"
            - name: FPGAPLUGIN_SYSFS_ROOT
              value: "/host/sys"
          ports:
            - name: metrics
              containerPort: 9464
          startupProbe: # frequent, so that a rolling update does not wait a whole period per node
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 120
            periodSeconds: 1
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 6
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          resources:
            limits:
              memory: 192Mi
            requests:
              cpu: 20m
              memory: 64Mi
          volumeMounts:
            - name: config
              mountPath: /etc/fpgaplugin
              readOnly: true
            - name: run
              mountPath: /run/fpgaplugin
            - name: dev
              mountPath: "/host/dev"
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: device-plugins
              mountPath: "/var/lib/kubelet/device-plugins"
            - name: pod-resources
              mountPath: "/var/lib/kubelet/pod-resources"
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: state
              mountPath: "/var/lib/fpgaplugin"
            - name: sys-bus
              mountPath: "/host/sys/bus"
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: sys-class
              mountPath: "/host/sys/class"
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: sys-dev
              mountPath: "/host/sys/dev"
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: sys-devices
              mountPath: "/host/sys/devices"
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: sys-module
              mountPath: "/host/sys/module"
              readOnly: true
              recursiveReadOnly: IfPossible
      volumes:
        - name: config
          configMap:
            name: fpgaplugin
        - name: run # for the control socket
          emptyDir: {}
        - name: dev
          hostPath:
            path: "/dev"
            type: Directory
        - name: device-plugins
          hostPath:
            path: "/var/lib/kubelet/device-plugins"
            type: Directory
        - name: pod-resources
          hostPath:
            path: "/var/lib/kubelet/pod-resources"
            type: Directory
        - name: state
          hostPath:
            path: "/var/lib/fpgaplugin"
            type: DirectoryOrCreate
        - name: sys-bus
          hostPath:
            path: "/sys/bus"
            type: Directory
        - name: sys-class
          hostPath:
            path: "/sys/class"
            type: Directory
        - name: sys-dev
          hostPath:
            path: "/sys/dev"
            type: Directory
        - name: sys-devices
          hostPath:
            path: "/sys/devices"
            type: Directory
        - name: sys-module
          hostPath:
            path: "/sys/module"
            type: Directory
