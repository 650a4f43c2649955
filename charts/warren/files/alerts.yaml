# The label warren_cluster comes from the chart's PodMonitor, and keeps RabbitMQ's own nodes out of these rules.
- alert: WarrenNodeDown
  expr: up{warren_cluster!=""} == 0
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.namespace }}/{{ $labels.pod }} does not answer scrapes."
- alert: WarrenNodeWithoutMajority
  expr: warren_in_contact == 0
  for: 2m
  labels: {severity: critical}
  annotations:
    summary: "{{ $labels.namespace }}/{{ $labels.pod }} reaches no majority of its cluster."
- alert: WarrenMemoryAlarm
  expr: warren_memory_alarm == 1
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: "{{ $labels.namespace }}/{{ $labels.pod }} is short of memory, and the cluster blocks publishers."
- alert: WarrenDiskAlarm
  expr: warren_disk_alarm == 1
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: "{{ $labels.namespace }}/{{ $labels.pod }} is short of disk, and the cluster blocks publishers."
- alert: WarrenDiskFilling
  expr: warren_disk_alarm_in_seconds < 4 * 3600
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "At this rate, {{ $labels.namespace }}/{{ $labels.pod }} has a disk alarm within four hours."
- alert: WarrenSlowDisk
  expr: rate(warren_fsync_seconds_sum[5m]) / rate(warren_fsync_seconds_count[5m]) > 0.1
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "An fsync on {{ $labels.namespace }}/{{ $labels.pod }} takes over 100 ms on average, which delays confirms."
- alert: WarrenFileDescriptorsLow
  expr: rabbitmq_process_open_fds{warren_cluster!=""} / rabbitmq_process_max_fds > 0.8
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.namespace }}/{{ $labels.pod }} uses over 80% of its file descriptors."
- alert: WarrenCertificateExpiring
  expr: warren_tls_certificate_expiry_timestamp_seconds - time() < 7 * 86400
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "The certificate of {{ $labels.namespace }}/{{ $labels.pod }} has less than a week left."
- alert: WarrenReplicasBehind
  expr: sum by (namespace, warren_cluster) (warren_queue_members_behind) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "Queues of {{ $labels.namespace }}/{{ $labels.warren_cluster }} have replicas that are away or catching up."
- alert: WarrenDeadLettersStuck
  expr: sum by (namespace, warren_cluster) (warren_queue_dead_letters_stuck) > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "Dead letters in {{ $labels.namespace }}/{{ $labels.warren_cluster }} have no route, or no queue that takes them."
- alert: WarrenOperatorWithoutLeader
  expr: absent(warren_operator_leader == 1)
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: "No Warren operator is active."
- alert: WarrenResourcesStalled
  expr: sum by (kind) (warren_operator_resources{state="Stalled"}) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "A {{ $labels.kind }} is Stalled. `kubectl get warren -A -o wide` says why."
