# A plain Prometheus rule file. The chart's PrometheusRule is made from it.
# The chart adds prometheusRule.clusterLabels to every "by (" and "on (", so spell them just so.
groups:
  - name: nodeclass-keeper
    rules:
      - alert: NodeClassNodesNotJoining
        # The operator has already waited for joinTimeout.
        expr: max by (nodeclass) (nodeclass_keeper_nodes_healthy) == 0
        labels:
          severity: critical
        annotations:
          summary: New nodes of EC2NodeClass {{ $labels.nodeclass }} do not join the cluster.
          runbook: docs/runbook.md#nodeclassnodesnotjoining
      - alert: NodeClassWorkloadsFailing
        expr: max by (nodeclass) (nodeclass_keeper_workloads_healthy) == 0
        labels:
          severity: critical
        annotations:
          summary: Workloads fail on new nodes of EC2NodeClass {{ $labels.nodeclass }}, and not on old ones.
          runbook: docs/runbook.md#nodeclassworkloadsfailing
      - alert: NodeClassNotReady
        expr: |
          max by (nodeclass) (nodeclass_keeper_class_ready) == 0
          and on (nodeclass) (nodeclass_keeper_node_pools > 0 or nodeclass_keeper_nodes > 0)
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Karpenter does not call EC2NodeClass {{ $labels.nodeclass }} ready, so it launches no nodes.
          runbook: docs/runbook.md#nodeclassnotready
      - alert: NodeClassChangeAborted
        expr: max by (nodeclass) (nodeclass_keeper_held{reason="Aborted"}) == 1
        labels:
          severity: critical
        annotations:
          summary: A change to EC2NodeClass {{ $labels.nodeclass }} was aborted, and its template still asks for it.
          runbook: docs/runbook.md#nodeclasschangeaborted
      - alert: NodeClassAwaitingApproval
        # Longer than a long weekend.
        expr: |
          group by (nodeclass) (
            nodeclass_keeper_held{reason="AwaitingApproval"} == 1 or nodeclass_keeper_wave{state="AwaitingApproval"}
          )
        for: 4d
        labels:
          severity: info
        annotations:
          summary: A change or a wave of EC2NodeClass {{ $labels.nodeclass }} has awaited approval for four days.
          runbook: docs/runbook.md#nodeclassawaitingapproval
      - alert: NodeClassFieldReasserted
        # increase() cannot see a series that is born above 0: a field that the class never had, or a repair made
        # before the first scrape. The second arm catches those.
        expr: |
          sum by (nodeclass, field, cause) (
            increase(nodeclass_keeper_reassertions_total[15m]) > 0
            or
            (
              nodeclass_keeper_reassertions_total > 0
              unless last_over_time(nodeclass_keeper_reassertions_total[1h] offset 15m)
            )
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.field }} of EC2NodeClass {{ $labels.nodeclass }} was {{ $labels.cause }} and has been repaired."
          runbook: docs/runbook.md#nodeclassfieldreasserted
      - alert: NodeClassContested
        expr: max by (nodeclass) (nodeclass_keeper_sync_state{reason="Contested"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Something keeps undoing repairs of EC2NodeClass {{ $labels.nodeclass }}.
          runbook: docs/runbook.md#nodeclasscontested
      - alert: NodeClassFieldsNotPersisted
        expr: max by (nodeclass) (nodeclass_keeper_sync_state{reason="FieldsNotPersisted"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The API server drops or alters declared fields of EC2NodeClass {{ $labels.nodeclass }}.
          runbook: docs/runbook.md#nodeclassfieldsnotpersisted
      - alert: NodeClassStalled
        # Reasons with an alert of their own are left out. Failing requests, a missing CRD and an unknown AMI release are not
        # Stalled, but they are no longer passing after this long.
        expr: |
          max by (nodeclass) (
            nodeclass_keeper_stalled == 1
            or nodeclass_keeper_sync_state{reason=~"ApiError|KarpenterMissing|AwaitingRelease"}
          )
          unless on (nodeclass) (
            nodeclass_keeper_sync_state{reason=~"Contested|FieldsNotPersisted|Diverged|ClassTerminating|AwaitingApproval|Aborted|Frozen"}
            or (
              nodeclass_keeper_nodes_healthy == 0
              or nodeclass_keeper_workloads_healthy == 0
              or max without (state) (nodeclass_keeper_wave{state="Halted"})
              or nodeclass_keeper_class_ready == 0 and (nodeclass_keeper_node_pools > 0 or nodeclass_keeper_nodes > 0)
            ) and nodeclass_keeper_synced == 1
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: DesiredNodeClass {{ $labels.nodeclass }} needs a person. Its Stalled or Ready condition says why.
          runbook: docs/runbook.md#nodeclassstalled
      - alert: NodeClassDiverged
        expr: max by (nodeclass) (nodeclass_keeper_sync_state{reason="Diverged"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: EC2NodeClass {{ $labels.nodeclass }} differs from its template, and is not repaired while it is paused.
          runbook: docs/runbook.md#nodeclassdiverged
      - alert: NodeClassTerminating
        expr: max by (nodeclass) (nodeclass_keeper_sync_state{reason="ClassTerminating"}) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: EC2NodeClass {{ $labels.nodeclass }} is being deleted and launches no nodes.
          runbook: docs/runbook.md#nodeclassterminating
      - alert: NodeClassRolloutStuck
        # Stuck means that the number of drifted nodes has not fallen for two hours, and not all of them wait for a window.
        # A shorter window would start that count again each time. So the second arm takes a number that has not moved
        # for a day in which a window was open.
        expr: |
          max by (nodeclass) (
            nodeclass_keeper_rolled_out == 0
            and nodeclass_keeper_synced == 1
            and (
              nodeclass_keeper_nodes_drifted >= max_over_time(nodeclass_keeper_nodes_drifted[10m])
              unless (nodeclass_keeper_nodes_awaiting_window > 0) >= nodeclass_keeper_nodes_drifted
              or
              changes(nodeclass_keeper_nodes_drifted[1d]) == 0
              and min_over_time(nodeclass_keeper_nodes_awaiting_window[1d]) < nodeclass_keeper_nodes_drifted offset 1d
            )
          ) == 0
          unless on (nodeclass) (
            nodeclass_keeper_wave{state=~"Baking|AwaitingApproval|Halted"} or nodeclass_keeper_nodes_held{reason="Freeze"}
          )
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: Drifted nodes of EC2NodeClass {{ $labels.nodeclass }} are not being replaced.
          runbook: docs/runbook.md#nodeclassrolloutstuck
      - alert: NodeClassRolloutHalted
        # While the failure lasts, its own alert pages. This one stays after that has ended.
        expr: group by (nodeclass) (nodeclass_keeper_wave{state="Halted"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A failure has halted the waves of EC2NodeClass {{ $labels.nodeclass }}, and its old nodes stay held.
          runbook: docs/runbook.md#nodeclassrollouthalted
      - alert: NodeClassHoldsAbandoned
        expr: max by (nodeclass) (nodeclass_keeper_nodes_held{reason="Abandoned"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Nodes of EC2NodeClass {{ $labels.nodeclass }} are held, and nothing will lift that.
          runbook: docs/runbook.md#nodeclassholdsabandoned
      - alert: NodeClassFrozen
        expr: |
          group by (nodeclass) (nodeclass_keeper_nodes_held{reason="Freeze"} > 0 or nodeclass_keeper_held{reason="Frozen"} == 1)
        for: 1d
        labels:
          severity: warning
        annotations:
          summary: EC2NodeClass {{ $labels.nodeclass }} has been frozen for a day, and its nodes are not consolidated.
          runbook: docs/runbook.md#nodeclassfrozen
      - alert: NodeClassReleaseBehind
        # Two weeks leave room for one release that is skipped, and for the classes that go first.
        expr: |
          max by (nodeclass) (nodeclass_keeper_release_waiting_seconds - nodeclass_keeper_release_min_age_seconds)
          > 14 * 86400
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: A newer AMI release for EC2NodeClass {{ $labels.nodeclass }} is more than two weeks overdue.
          runbook: docs/runbook.md#nodeclassreleasebehind
      - alert: NodeClassAMIAtRisk
        # A pin that exists looks gone for up to ten minutes after a control-plane upgrade.
        expr: |
          group by (nodeclass, reason) (
            nodeclass_keeper_warning{reason=~"PinNotResolving|ReleaseWithdrawn|ReleasesNotWatched"}
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: EC2NodeClass {{ $labels.nodeclass }} has the warning {{ $labels.reason }} about its AMI.
          runbook: docs/runbook.md#nodeclassamiatrisk
      - alert: NodeClassKeeperNoLeader
        # absent() cannot say which cluster has fallen silent. The first arm can, for a day.
        expr: |
          group by () (last_over_time(nodeclass_keeper_leader[1d])) unless on () nodeclass_keeper_leader == 1
          or absent_over_time(nodeclass_keeper_leader[1d])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No nodeclass-keeper replica leads, so no EC2NodeClass is being repaired.
          runbook: docs/runbook.md#nodeclasskeepernoleader
