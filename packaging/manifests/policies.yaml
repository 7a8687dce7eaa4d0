# Narrows the rights in rbac.yaml. Needs Kubernetes 1.30 or later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-own-status
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [muster.k3s], apiVersions: ["*"], operations: [UPDATE], resources: [machines/status]}
  matchConditions:
    - name: nodes-and-tickets
      expression: request.userInfo.groups.exists(group, group in ['system:nodes', 'system:bootstrappers'])
  validations:
    - expression: >-
        request.userInfo.username == 'system:node:' + oldObject.metadata.name ||
        (has(oldObject.spec.tickets) &&
         oldObject.spec.tickets.exists(id, request.userInfo.username == 'system:bootstrap:' + id))
      message: a node or a ticket may report only on its own Machine
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-own-status
spec:
  policyName: muster-own-status
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-tickets-only
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, DELETE], resources: [secrets]}
  matchConditions:
    - name: the-scaler
      expression: request.userInfo.username == 'system:serviceaccount:muster-system:muster'
  variables:
    - name: secret
      expression: "request.operation == 'DELETE' ? oldObject : object"
  validations:
    - expression: has(variables.secret.type) && variables.secret.type == 'bootstrap.kubernetes.io/token'
      message: the scaler may create and delete bootstrap tokens only
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-tickets-only
spec:
  policyName: muster-tickets-only
  validationActions: [Deny]
