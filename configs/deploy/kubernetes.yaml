# An example: these manifests have not been run. They need NVIDIA's device plugin, a storage class
# with ReadWriteMany and working file locks, and the image that the Dockerfile builds.
#
#   kubectl create secret generic voxlet --from-literal=api-keys=KEY
#   kubectl apply -f configs/deploy/kubernetes.yaml

apiVersion: v1
kind: ConfigMap
metadata:
  name: voxlet
data:
  voxlet.yaml: |
    provider: cuda
    # Piper is faster on the CPU.
    placement: {voice: cpu}
    server:
      models: [whisper-base, piper-ljspeech]
      voices_dir: /voices
      # The Service takes a moment to stop sending to a pod that is ending.
      drain_delay: 10s
      drain_timeout: 60s
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: voxlet-voices
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: voxlet
spec:
  # A StatefulSet only so that each pod keeps its downloads; any pod can take any request.
  replicas: 2
  serviceName: voxlet
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: voxlet}
  template:
    metadata:
      labels: {app: voxlet}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 80
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: voxlet
          image: voxlet:0.2.0
          args: [serve, --config, /etc/voxlet/voxlet.yaml]
          env:
            - name: VOXLET_API_KEYS
              valueFrom:
                secretKeyRef: {name: voxlet, key: api-keys}
          ports:
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {nvidia.com/gpu: 1}
          # /livez answers during a first start's downloads, so no long startup probe is needed.
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /v1/health, port: http}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/voxlet}
            - {name: voices, mountPath: /voices}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: voxlet}
        - name: voices
          persistentVolumeClaim: {claimName: voxlet-voices}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 40Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: voxlet
spec:
  selector: {app: voxlet}
  # For GPA's clients, which fetch their audio from the pod that made it.
  # sessionAffinity: ClientIP
  ports:
    - {name: http, port: 80, targetPort: http}
