# The chart's values on the local cluster: two cores and no way out.
image: {registry: localhost/sandboxrun, tag: dev, pullPolicy: IfNotPresent}

sandbox:
  requests: {cpu: 10m, memory: 32Mi}
  quota: {pods: "128", limits.cpu: "256", limits.memory: 256Gi}

defaultPolicy:
  spec:
    isolation: {sharedKernel: true}
    runtimes:
      - {name: python, image: python, command: [python3, -u], extension: py, warmPods: 2, installed: [requests, pytest]}
      - &bash {name: bash, image: bash, command: [bash], extension: sh}
      - name: python-data
        image: python-data
        command: [python3, -u]
        extension: py
        warmPods: 1
        preload: [numpy, pandas, matplotlib.pyplot, cloudpickle]
        installed: &data [numpy, pandas, matplotlib, seaborn, plotly, pillow, scipy, scikit-learn, duckdb, openpyxl, xlsxwriter, pyarrow, requests, pytest]
      - &node {name: node, image: node, command: [node], extension: js}
      - &c {name: c, image: c, command: [run-c], extension: c, execFromScratch: true}
      - &dev {name: dev, image: dev, command: [bash], extension: sh, execFromScratch: true, installed: [git, make, gcc, ripgrep, python3, node]}
      - &typescript {name: typescript, image: dev, command: [node], extension: ts, execFromScratch: true}
      - &task {name: task, command: [bash], extension: sh, execFromScratch: true, allowedImages: [localhost/sandboxrun/tasks/, "192.0.2.22:5000/evals/"]}
    limits: &limits
      max: {timeoutSeconds: 600, cpu: "2", memory: 2Gi, processes: 512, scratchSize: 1536Mi, outputSize: 512Ki}
    networkModes: [None, Loopback]
    workspaces: {maxSize: 1Gi}
    toolCalls: {maxCalls: 1000}

policies:
  gvisor: &gvisor
    isolation: {runtimeClassName: gvisor}
    runtimes:
      - {name: python, image: python, command: [python3, -u], extension: py, installed: [requests, pytest]}
      - *bash
      - {name: python-data, image: python-data, command: [python3, -u], extension: py, installed: *data}
      - *node
      - *c
      - *dev
      - *typescript
      - *task
    storage: {bucket: runs, endpoint: "http://sandboxrun-store.sandboxrun-system.svc:8333", secretName: sandboxrun-store}
    workspaces: {maxSize: 1Gi}
    limits: *limits
    networkModes: [None, Loopback]
    toolCalls: {maxCalls: 1000}
  gvisor-volumes:
    <<: *gvisor
    workspaces: &on-volumes
      maxSize: 8Gi
      maxFiles: 500000
      volume: {storageClassName: workspaces, idleSeconds: 900, maxVolumes: 20}
  volumes:
    <<: *gvisor
    isolation: {sharedKernel: true}
    workspaces: *on-volumes

proof: {replicas: 1}

# Decoys in place of the metadata addresses.
verify:
  addresses: ["192.0.2.10:8080", "203.0.113.10:8080"]
  dnsNames: [decoy.test]

proxy:
  enabled: true
  clusterRanges: [198.18.0.0/20, 198.19.0.0/24, 192.0.2.0/24]
  # The tests start a DNS server, an internal mirror and a Secret by these names.
  nameservers: [192.0.2.20]
  privateRanges: [192.0.2.21/32]
  secrets: [route-test]

agents:
  - {namespace: agents, serviceAccounts: [agent, second], policies: [default, gvisor, volumes, gvisor-volumes], maxRuns: 5000, maxWorkspaces: 2000}

server:
  enabled: true
  allowedOrigins: ["https://chat.test"]
  resources: {requests: {cpu: 10m}}

# The stand-in for the cluster's DNS knows this address.
store:
  enabled: true
  clusterIP: 198.19.0.20
  image: localhost/sandboxrun/store:dev
  metrics: true
  resources: {requests: {cpu: 10m}}
