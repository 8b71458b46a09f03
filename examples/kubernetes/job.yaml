# Ten pods share the tests, and write their results to PostgreSQL. When they are done:
#   chaintape report --run-id "$(kubectl get job chaintape -o jsonpath='{.metadata.uid}')"
# The secret `chaintape` holds RPC_URL and CHAINTAPE_DB_URL.
apiVersion: batch/v1
kind: Job
metadata:
  name: chaintape
spec:
  completionMode: Indexed
  completions: 10
  parallelism: 10
  backoffLimitPerIndex: 2
  # A pod that could not complete is run again, and replaces its part. One that has a verdict is not.
  podFailurePolicy:
    rules:
      - action: FailIndex
        onExitCodes: { containerName: tests, operator: In, values: [1, 2] }
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
      containers:
        - name: tests
          image: my-tests:1
          args: [test, --mode, live, --job, kubernetes/10, --allow-empty]
          envFrom:
            - secretRef: { name: chaintape }
          env:
            - name: CHAINTAPE_RUN_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
          resources:
            requests: { cpu: "2", memory: 1Gi }
