# ./demo puts these values on top of ../values.yaml. They need only one runtime image, and start few pods.
defaultPolicy:
  spec:
    runtimes:
      - {name: python, image: python, command: [python3, -u], extension: py, warmPods: 2, installed: [requests, pytest]}
      - {name: bash, image: python, command: [bash], extension: sh}
policies: {gvisor: null, volumes: null, gvisor-volumes: null}
agents:
  - {namespace: agents, serviceAccounts: [agent], policies: [default]}
controller: {replicas: 1}
server: {replicas: 1}
proxy: {enabled: false}
