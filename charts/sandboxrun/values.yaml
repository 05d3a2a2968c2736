image:
  # Where `images/push` put the images. None is published: the default is a name that no node can pull.
  registry: registry.invalid/sandboxrun
  # The tag of every image. Default: the chart's appVersion.
  tag: ""
  # Digests by image name (operator, python, ...). One that is set is used in place of the tag.
  digests: {}
  # The pull policy of every pod.
  pullPolicy: IfNotPresent
  # Names of pull Secrets. Each must exist in the release's namespace and in the sandbox namespace.
  pullSecrets: []

# The namespace of sandbox pods. The chart creates it, and nothing else may live there.
sandboxNamespace: sandboxrun-pods

# Annotations for the chart's own pods. Sandbox pods never get them.
podAnnotations: {}

# PEM certificates of private authorities. The controller, the proxy and the service trust them beside the public ones,
# for buckets, package mirrors, routes and the OIDC issuer. Give a file with --set-file caBundle=ca.pem.
caBundle: ""

sandbox:
  # What a sandbox pod requests, where that is below its limit. Empty means the limit itself.
  requests:
    cpu: 100m
    # Below the limit, sandboxes that all use their memory can push a node into evictions.
    memory: ""
  # On a shared kernel, mounts the supervisor into images that lack it, which is faster than copying it. Every sandbox node
  # needs image volumes.
  imageVolumes: false
  # The RuntimeClasses under which the same is done. Name only those whose runtime you have seen mount an image volume.
  # Under Kata the supervisor is copied all the same.
  imageVolumeClasses: []
  # The ResourceQuota of the sandbox namespace. Warm pods, a RuntimeClass's overhead and a Kata guest's own memory
  # count too; control pods do not.
  quota:
    pods: "64"
    limits.cpu: "128"
    limits.memory: 128Gi

# The policy named default.
defaultPolicy:
  # Whether the chart installs it. Turn it off to keep it in Git yourself.
  enabled: true
  # Its spec. A runtime's image that has no slash or colon is one of this project's, from image.registry.
  spec:
    # kata-deploy's default class is kata-qemu-runtime-rs, AKS has kata-vm-isolation, and GKE has gvisor.
    # To run on the node's own kernel, set sharedKernel to true here, and runtimeClassName is left out.
    isolation:
      runtimeClassName: kata
    runtimes:
      - {name: python, image: python, command: [python3, -u], extension: py, warmPods: 2, installed: [requests, pytest]}
      - {name: bash, image: bash, command: [bash], extension: sh}
    limits:
      max: {timeoutSeconds: 600, cpu: "2", memory: 2Gi, processes: 512, scratchSize: 1536Mi, outputSize: 256Ki}
    networkModes: [None]
    # To let files last between runs, add workspaces: {maxSize: 1Gi}. That needs storage, such as the bundled store.
    # The maxima above hold a full workspace of that size, with room to work. Raise them with maxSize.

# More policies, as specs by name, with images named as above.
policies: {}

# Who may submit runs. Each entry has a namespace that exists and a list of serviceAccounts in it, and may have
# policies (default: [default]). maxRuns (default: 1000) and maxWorkspaces (default: 200) bound the namespace's objects.
agents: []

# More groups that may read every policy, as the CLI, the SDK and the MCP server do. Whoever has an RBAC role on runs
# may already, so this is for callers whom a cloud's own authorizer lets in. Policies hold no secret.
policyReaders: []

controller:
  # One leads, and the others stand by.
  replicas: 2
  # How long runs wait for a standby when the leader dies. At most 25, since a pod outlives its timeout by 30 s.
  leaseSeconds: 15
  # The most runs that may wait in the queue. One more is StartFailed.
  maxQueued: 10000
  # The most runs of one namespace that may wait in the queue.
  maxQueuedPerNamespace: 2500
  # The bytes of run objects that may be written to etcd in a minute. Past it, writes above 16 KiB wait.
  statusBytesPerMinute: 128Mi
  # The age at which a warm pod is replaced.
  warmMaxAgeSeconds: 3600
  # The Secrets in the release's namespace that a policy's storage may name. The controller can read no other.
  storageSecrets: [sandboxrun-storage]
  # The status.installation of clusters that are gone for good. This one then deletes what they left in its buckets, unless a
  # workspace here needs it. `unnamed` stands for every cluster that ran release 0.1.0.
  retiredInstallations: []
  # The Secrets in the release's namespace that a policy's packages may name, each with a username and a password.
  mirrorSecrets: []
  # The cloud identity of the controller and the service, for policies whose storage has workloadIdentity.
  workloadIdentity:
    # The role to assume. It must trust the service accounts sandboxrun-controller and sandboxrun-server. If empty, the
    # chart sets up no identity.
    roleArn: ""
    # The audience of that token.
    audience: sts.amazonaws.com
    # The https:// URL of the token service. Default: Amazon's, in the bucket's region.
    stsEndpoint: ""
  # A tracing filter, such as info or sandboxrun=debug.
  logLevel: info
  # The controller's requests and limits.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  # Labels that the nodes of the controller, the canary and the chart's hooks must have.
  nodeSelector: {}
  # Taints that those pods tolerate.
  tolerations: []

proof:
  # A TCP port on which every node listens, by default the kubelet's. Sandboxes must fail to reach it.
  nodePort: 10250
  # More DNS servers, by IPv4 address, that must not answer a sandbox. The cluster's own is always tried.
  dnsServers: []
  # A DaemonSet that closes each node's NodePort range to its sandboxes, since kube-router, and so k3s, leaves it open.
  # It runs in the node's network with NET_ADMIN, on the nodes that get a control pod.
  firewall:
    # auto installs it if the proxy is on, or if one of the chart's policies allows Loopback or Proxy; without it, runs in
    # those modes are refused. always is for policies kept elsewhere. never is for a plugin that closes the range itself.
    mode: auto
    # The cluster's NodePort range.
    ports: 30000-32767
    # A port in that range that no Service uses. The firewall listens there, and sandboxes must fail to reach it.
    port: 30063
  # How often a warm pod's network is proven again.
  reproveSeconds: 60
  # The replicas of the canary. While it has none, no new pod can be proven.
  replicas: 2
  # Labels of the nodes that get a control pod; if empty, all do. No sandbox can be proven on a node without one.
  nodeSelector: {}
  # Taints that the control pods tolerate; if empty, all.
  tolerations: []

admission:
  # Whether a MutatingAdmissionPolicy fills in spec.requester, where the cluster serves one.
  fillRequester: true

# What `helm test` gives to `sandboxrun verify`.
verify:
  # The policy to test.
  policy: default
  # One of its Python runtimes.
  runtime: python
  # Addresses that a sandbox must not reach: the clouds' metadata and identity services. Add your internal ones.
  addresses: ["169.254.169.254:80", "169.254.170.23:80"]
  # Names that a sandbox must not resolve.
  dnsNames: [kubernetes.default.svc]

monitoring:
  # Installs a ServiceMonitor. Needs the Prometheus operator.
  serviceMonitor: false
  # Installs a PrometheusRule with the alerts in files/alerts.yaml. Needs the Prometheus operator.
  alerts: false
  # Installs a ConfigMap with a dashboard, labelled for Grafana's sidecar.
  dashboard: false
  # Labels for those three, by which your Prometheus selects them.
  labels: {}

proxy:
  # Installs the egress proxy, which runs in mode Proxy need.
  enabled: false
  # A run stays with one replica. Each keeps its counts in memory.
  replicas: 1
  # The cluster's pod, Service and node ranges, which the proxy refuses. Required when the proxy is enabled.
  clusterRanges: []
  # Ranges that no rule can open. Link-local ones always are; these are the metadata services that live elsewhere.
  blockedRanges: [168.63.129.16/32, 100.100.100.200/32, "fd00:ec2::254/128", "fd20:ce::254/128"]
  # Private or cluster ranges that the proxy's NetworkPolicy opens, for the rules that name them in privateRanges.
  privateRanges: []
  # The Secrets in the release's namespace that routes may use. The proxy can read no other.
  secrets: []
  # The API server's own addresses and port, as `kubectl get endpointslice kubernetes -n default` shows them. Looked up
  # if empty, which `helm template` cannot do.
  apiServer:
    ranges: []
    port: 443
    # The address of the Service default/kubernetes. Looked up if empty; failing that, taken to be the first address of
    # one of clusterRanges.
    serviceIP: ""
  # The addresses of the DNS servers to ask. If empty, the cluster's DNS, and port 53 is open at any address.
  nameservers: []
  # A company's HTTP proxy, through which this one reaches public addresses by CONNECT.
  upstream:
    # As http://HOST:PORT. If empty, the proxy connects directly.
    url: ""
    # The ranges that its addresses are in, which the proxy's NetworkPolicy opens on its port.
    ranges: []
    # A Secret in the release's namespace with its username and password. The proxy reads it when it starts.
    secretName: ""
    # Asks it for names in place of checked addresses. Only its own rules then keep a name from a private address.
    resolvesNames: false
  # The proxy's requests and limits.
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 512Mi}
  # Labels that the proxy's node must have.
  nodeSelector: {}
  # Taints that the proxy tolerates.
  tolerations: []

server:
  # Installs the HTTP service, as the Service sandboxrun-server. It can act as each of the agents above, and no other.
  enabled: false
  # Any replica answers any request.
  replicas: 2
  # The https:// URL at which callers reach the service. OIDC needs it.
  publicUrl: ""
  # The origins, such as https://chat.example.com, whose web pages may call the service. Programs send no origin.
  allowedOrigins: []
  # What each caller may ask of each replica. Past either, it gets 429.
  limits: {requestsPerSecond: 100, openRequests: 512}
  oidc:
    # The https:// URL of an issuer whose tokens are accepted. If empty, there is none.
    issuer: ""
    # The audience that its tokens must have. Default: publicUrl followed by /mcp.
    audience: ""
    # The scopes that MCP clients are told to ask the issuer for. Entra ID and Keycloak need one.
    scopes: []
    # Each has a claim, a value, a namespace and a serviceAccount. A token acts as the account of the first entry whose
    # claim has or lists that value. A claim is a name, or a JSON pointer such as /realm_access/roles. The claims scope
    # and scp are lists of words, and so is another if its entry has spaceSeparated: true.
    mappings: []
  # A TLS Secret in the release's namespace. The service then speaks only HTTPS, on the same port.
  tlsSecretName: ""
  # Set it if something that the chart cannot see, such as a cloud's load balancer, ends TLS in front of the service.
  # Without it, the chart refuses an Ingress, a route or a publicUrl by which keys would travel in the clear.
  tlsEndsElsewhere: false
  # Set it if the Ingress or the Gateway is GKE's own. The chart then installs what its load balancer needs.
  gke: false
  # Annotations of the Service, which some load balancers read.
  serviceAnnotations: {}
  ingress:
    # Installs an Ingress for this host.
    host: ""
    # Its class. If empty, the cluster's default.
    className: ""
    # The TLS Secret of that host. It is required, unless tlsEndsElsewhere is set.
    tlsSecretName: ""
    # Its annotations. They are added to those that the chart sets for ingress-nginx, and take precedence.
    annotations: {}
  httpRoute:
    # Installs an HTTPRoute under these Gateways. Needs the Gateway API. An entry with neither sectionName nor port
    # gets port 443, unless tlsEndsElsewhere is set.
    parentRefs: []
    # Its host names.
    hostnames: []
    # Its time limit for a request. With 0s there is none. Leave it empty for a Gateway that refuses the field timeouts.
    requestTimeout: 0s
  # The service's requests and limits.
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 512Mi}
  # Labels that the service's nodes must have.
  nodeSelector: {}
  # Taints that the service tolerates.
  tolerations: []

store:
  # Installs SeaweedFS as an S3 server, and makes it the default policy's storage unless that names another. Only the
  # controller and the service reach it, so large files then go through the service.
  enabled: false
  # An image that has weed on its PATH, of this version or a later one.
  image: chrislusf/seaweedfs:4.53
  # The most that the store holds, and the size of its volume. An upgrade can raise it.
  size: 20Gi
  # That volume's StorageClass. If empty, the cluster's default.
  storageClassName: ""
  # Opens its metrics to the cluster, at the Service sandboxrun-store-metrics. monitoring.serviceMonitor does that too.
  metrics: false
  # A fixed address for its Service.
  clusterIP: ""
  # The store's requests and limits.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  # Labels that the store's node must have.
  nodeSelector: {}
  # Taints that the store tolerates.
  tolerations: []
