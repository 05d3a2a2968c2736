# An emulated node gets only what an example and the tests of the ceilings need, and more time.
controller: {replicas: 1, leaseSeconds: 25}
admission: {fillRequester: false}
proxy: {enabled: false}
server: {enabled: false}
store: {enabled: false}
defaultPolicy:
  spec:
    isolation: {proofTimeoutSeconds: 120}
    runtimes:
      - {name: python, image: python, command: [python3, -u], extension: py}
      - {name: bash, image: bash, command: [bash], extension: sh}
