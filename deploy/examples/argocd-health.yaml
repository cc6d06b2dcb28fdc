# Teaches Argo CD when an EtcdCluster is healthy:
#   kubectl -n argocd patch configmap argocd-cm --patch-file deploy/examples/argocd-health.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.etcd.aenix.io_EtcdCluster: |
    local status, conditions = obj.status or {}, {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local synchronized = conditions.Synchronized
    if synchronized == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the operator."}
    end
    local by_reason = {
      Synchronized = "Healthy",
      Standby = "Healthy",
      AwaitingHandover = "Suspended",
      AwaitingWindow = "Suspended",
      AwaitingAdoption = "Suspended",
      AwaitingCutover = "Suspended",
      Withdrawn = "Suspended",
      Paused = "Suspended",
      Hibernating = "Suspended",
      Changing = "Progressing",
      Queued = "Progressing",
      AwaitingBackup = "Progressing",
      PreparingRestore = "Progressing",
    }
    local health = by_reason[synchronized.reason] or "Degraded"
    local unreliable = {SecondWriter = true, BackupsLost = true, V2Keys = true, ControllerDown = true}
    local backups = conditions.BackupReady
    if health ~= "Degraded" and backups ~= nil and unreliable[backups.reason] then
      return {status = "Degraded", message = backups.message}
    end
    for _, kind in ipairs({"SpaceAvailable", "BackupReady"}) do
      local condition = conditions[kind]
      if health == "Healthy" and condition ~= nil and condition.status == "False" then
        return {status = "Degraded", message = condition.message}
      end
    end
    return {status = health, message = synchronized.message}
