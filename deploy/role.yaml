# All that Terret needs in a namespace. Bind it to whoever starts runs there:
#   kubectl -n NAMESPACE apply -f role.yaml
#   kubectl -n NAMESPACE create rolebinding terret --role terret --user USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: terret
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, delete]
  # A WebSocket is opened with GET, and newer clusters ask for `create` as well.
  - apiGroups: [""]
    resources: [pods/exec, pods/attach]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
