-- Argo CD health check for DesiredNodeClass.
--
-- Only Healthy or Degraded ends a sync wave, and no later commit is synced until the wave has ended. So a state that
-- only a commit can end is never Progressing or Suspended: the approval or the revert would wait behind it for ever.
local os = require("os")

local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for nodeclass-keeper" }
end

local conditions = {
  Ready = {}, Synced = {}, Reconciling = {}, Stalled = {}, NodesHealthy = {}, WorkloadsHealthy = {}, RolledOut = {},
}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready = conditions.Ready

if conditions.NodesHealthy.status == "False" then
  return { status = "Degraded", message = conditions.NodesHealthy.message }
end
if conditions.WorkloadsHealthy.status == "False" then
  return { status = "Degraded", message = conditions.WorkloadsHealthy.message }
end
if conditions.RolledOut.reason == "ClassNotReady" or conditions.RolledOut.reason == "Halted" then
  return { status = "Degraded", message = conditions.RolledOut.message }
end

local class_exists = true
for _, difference in ipairs(status.differences or {}) do
  class_exists = class_exists and difference.cause ~= "deleted"
end
local waits_on_purpose = ready.reason == "AwaitingApproval" or ready.reason == "Frozen" or ready.reason == "Diverged"
  -- The class that goes first may be in a later sync wave, and its bakes may take hours.
  or (ready.reason == "AwaitingOthers" and conditions.Stalled.status ~= "True")

-- Some waits never end, such as that for Karpenter's verdict on an AMI version that does not exist.
-- Argo CD formats this time in its own time zone, which is UTC unless you have set TZ.
local minutes = ready.reason == "Preflight" and 60 or 10
local limit = os.date("!%Y-%m-%dT%H:%M:%SZ", os.time() - minutes * 60)
local is_overdue = (conditions.Reconciling.lastTransitionTime or limit) < limit
  and (conditions.Synced.lastTransitionTime or limit) < limit

local health = "Progressing"
if ready.status == "True" or (waits_on_purpose and class_exists) then
  health = "Healthy"
elseif conditions.Stalled.status == "True" or is_overdue then
  health = "Degraded"
end
return { status = health, message = ready.message }
