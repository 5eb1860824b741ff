# The last words of scripts/rollout, from the drill's report and every state that a pod was seen in.

$drill[0] as $report
| $report.requests as $requests
| ($requests.refused + $requests.rejected + $requests.lost) as $failed
| ($rollouts * $replicas) as $expected
# `lastState` is a container that was restarted in place, as after a failed liveness probe.
| [$pods[].status.containerStatuses[]? | (.state, .lastState).terminated | select(.containerID)]
| unique_by(.containerID)
| length as $stopped
| (map(select(.exitCode == 137)) | length) as $killed
| (map(select(.exitCode != 0 and .exitCode != 137)) | length) as $unclean
| (if $failed + $killed + $unclean > 0 or $stopped > $expected then "fail"
   elif $report.verdict == "pass" and $stopped == $expected then "pass"
   else "inconclusive" end) as $verdict
| ($report.error.message // empty),
  ($report.scenarios[] | select(.verdict == "inconclusive").summary),
  ([$report.scenarios[].runs[].unanswered[] | "\(.outcome): \(.detail)"] | unique[]),
  "pods: \($stopped) stopped of \($expected) expected, \($killed) killed, \($unclean) unclean",
  "requests: \($requests.answered) answered, \($requests.refused) refused, \($requests.rejected) rejected, \($requests.lost) lost",
  "\($verdict): \($server) failed \($failed) of \($requests.answered + $failed) requests over \($rollouts) rollouts"
