# Health checks for Argo CD, as a patch for its ConfigMap:
#   kubectl --namespace argocd patch configmap argocd-cm --patch-file argocd/health-checks.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.warrenmq.io_RabbitCluster: &health |
    if obj.metadata.deletionTimestamp ~= nil then
      return { status = "Progressing", message = "being deleted" }
    end
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    if status.observedGeneration ~= obj.metadata.generation or conditions.Ready == nil then
      return { status = "Progressing", message = "the operator has not seen this spec yet" }
    end
    local function holds(name)
      return conditions[name] ~= nil and conditions[name].status == "True"
    end
    -- With none of the three true, a cluster is paused or scaled to zero.
    local health = "Suspended"
    if holds("Stalled") then
      health = "Degraded"
    elseif holds("Reconciling") then
      health = "Progressing"
    elseif holds("Ready") then
      health = "Healthy"
    end
    return { status = health, message = conditions.Ready.reason .. ": " .. conditions.Ready.message }
  resource.customizations.health.warrenmq.io_Binding: *health
  resource.customizations.health.warrenmq.io_Exchange: *health
  resource.customizations.health.warrenmq.io_Federation: *health
  resource.customizations.health.warrenmq.io_OperatorPolicy: *health
  resource.customizations.health.warrenmq.io_Permission: *health
  resource.customizations.health.warrenmq.io_Policy: *health
  resource.customizations.health.warrenmq.io_Queue: *health
  resource.customizations.health.warrenmq.io_Shovel: *health
  resource.customizations.health.warrenmq.io_SuperStream: *health
  resource.customizations.health.warrenmq.io_Tenant: *health
  resource.customizations.health.warrenmq.io_TopicPermission: *health
  resource.customizations.health.warrenmq.io_User: *health
  resource.customizations.health.warrenmq.io_Vhost: *health
