<?xml version="1.0" encoding="utf-8"?>
<testsuites name="qualify" tests="2" failures="0" errors="0">
  <testsuite name="campaign" time="9.78" tests="2" failures="0" errors="0">
    <testcase classname="qualify.campaign" name="campaign">
      <system-out>pass campaign.ok: CPU rehearsal: local, 1 node, 1 sitting, 0.0024 stand-in GPU-hours</system-out>
    </testcase>
    <testcase classname="qualify.campaign" name="trainer">
      <system-out>pass campaign.ok: CPU rehearsal: 1 of 1 split exact over 3 updates (30 values, cold start); seen: weights, optimizer, scheduler, RNG, data cursor; not seen: critic, tokens, rewards, log-probabilities, publication</system-out>
    </testcase>
  </testsuite>
</testsuites>
