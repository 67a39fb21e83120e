<?xml version="1.0" encoding="utf-8"?>
<testsuites name="qualify" tests="2" failures="2" errors="0">
  <testsuite name="training" time="20.37" tests="2" failures="2" errors="0">
    <testcase classname="qualify.training" name="resume">
      <failure type="training.resume-diverged" message="resumed after update 2, inside the first epoch, update 3 is the first to differ. Cause, as measured: the optimizer's state differs (0.weight, 0.bias, 1.weight and 3 more), with equal weights, buffers.">fail training.resume-diverged: resumed after update 2, inside the first epoch, update 3 is the first to differ. Cause, as measured: the optimizer's state differs (0.weight, 0.bias, 1.weight and 3 more), with equal weights, buffers.
  where: optimizer: 0.weight
  found: relative gap of the raw gradient 0, of the new weights 0.035
links that differ: optimizer, new weights
  next: Save the optimizer's state_dict, and load it into the optimizer that takes the steps.
  repeat: /srv/stack/.venv/bin/python /srv/sample/scratch/qualify-yxpvi2ns/reference-stack/train_supervised.py --fault loop-loses-moments --out /srv/sample/scratch/qualify-yxpvi2ns/training/resume/scratch-fncxv513/out --resume</failure>
    </testcase>
    <testcase classname="qualify.training" name="twin">
      <failure type="training.not-same" message="the twin `twin-1` parts at update 1, in the raw gradient of 1.weight, 0.weight, 4.weight and 3 more: exactly 2 times as large">fail training.not-same: the twin `twin-1` parts at update 1, in the raw gradient of 1.weight, 0.weight, 4.weight and 3 more: exactly 2 times as large
  where: 1.weight and 5 more
  expected: a relative gap under 0.0001
  found: about 1
  next: See that both take the same rows in each update, and how each scales and averages its loss.</failure>
    </testcase>
  </testsuite>
</testsuites>
