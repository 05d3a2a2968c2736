# On top of e2e/tests/controller/values.yaml.
sandbox:
  quota: {pods: "10000", limits.cpu: "10000", limits.memory: 10Ti}

defaultPolicy:
  spec:
    workspaces: {}

agents:
  - {namespace: default, serviceAccounts: [agent], policies: [default, volumes], maxRuns: 20000}

server: {enabled: true}
