<?xml version="1.0" encoding="utf-8"?>
<testsuites name="qualify" tests="13" failures="2" errors="0">
  <testsuite name="deps" time="0.75" tests="1" failures="0" errors="0">
    <testcase classname="qualify.deps" name="deps">
      <system-out>pass deps.ok: no lock; requirements of 74 installed</system-out>
    </testcase>
  </testsuite>
  <testsuite name="sources" time="0.08" tests="1" failures="0" errors="0">
    <testcase classname="qualify.sources" name="src">
      <system-out>pass sources.ok: 1 of 1 file as pinned</system-out>
    </testcase>
  </testsuite>
  <testsuite name="imports" time="0.08" tests="1" failures="0" errors="0">
    <testcase classname="qualify.imports" name="json">
      <system-out>pass imports.ok: json imports; 7 libraries mapped</system-out>
    </testcase>
  </testsuite>
  <testsuite name="recipe" time="0.13" tests="1" failures="0" errors="0">
    <testcase classname="qualify.recipe" name="recipe">
      <system-out>pass recipe.ok: 1 of 1 setting as planned, in 1 launch (torchrun)</system-out>
    </testcase>
  </testsuite>
  <testsuite name="tests" time="0.04" tests="1" failures="0" errors="0">
    <testcase classname="qualify.tests" name="tests">
      <system-out>pass tests.ok: 1 of 1 test passed</system-out>
    </testcase>
  </testsuite>
  <testsuite name="data" time="0.00" tests="1" failures="0" errors="0">
    <testcase classname="qualify.data" name="data">
      <system-out>pass data.ok: 4 train rows and 100 val rows; no validation questions are trained on; held against data/manifest.json</system-out>
    </testcase>
  </testsuite>
  <testsuite name="reward" time="0.33" tests="1" failures="0" errors="0">
    <testcase classname="qualify.reward" name="math">
      <system-out>pass reward.ok: the mathematics grader on 3 of 3 rows: 0 false accepts among 61 wrong responses, 0 false rejects among 21 right ones; 51 further calls</system-out>
    </testcase>
  </testsuite>
  <testsuite name="objectives" time="2.40" tests="2" failures="1" errors="0">
    <testcase classname="qualify.objectives" name="value-loss">
      <failure type="objectives.wrong-gradient" message="its gradient is wrong in 43 of 55 cases, held against value-loss. On every case it equals value-loss with factor = 0.5.&#10;The smallest: one token, before any step (in range).&#10;Its inputs: values 0.4; old_values 0.4; returns 1; mask 1">fail objectives.wrong-gradient: its gradient is wrong in 43 of 55 cases, held against value-loss. On every case it equals value-loss with factor = 0.5.
The smallest: one token, before any step (in range).
Its inputs: values 0.4; old_values 0.4; returns 1; mask 1
  where: the reference stack's value-loss
  expected: value 0.36; gradient -1.2
  found: value 0.18; gradient -0.6
  next: Fix the function; or if it is meant so, state its `definition`, `reduction` and `parameters` in the plan.</failure>
    </testcase>
    <testcase classname="qualify.objectives" name="gae">
      <system-out>pass objectives.ok: the reference stack's gae: 14 of 14 cases agree in value; as gae, generalised advantage estimation (gamma = 1, lam = 0.95)</system-out>
    </testcase>
  </testsuite>
  <testsuite name="model" time="5.66" tests="1" failures="0" errors="0">
    <testcase classname="qualify.model" name="tiny">
      <system-out>pass model.ok: 11,112 actor parameters, 10,824 critic parameters, 2 physical layers, 4 layer visits; config blob b74e2d0e4c96; in miniature, by the reference modules: logits, gradients, values, cached decoding, recomputation, packing, draft export</system-out>
    </testcase>
  </testsuite>
  <testsuite name="resume" time="2.07" tests="2" failures="1" errors="0">
    <testcase classname="qualify.resume" name="sound">
      <system-out>pass resume.ok: 1 of 1 split exact over 3 updates (96 values, cold start); killed at 2 of 7 points of a save: 2 resumed, 0 refused; seen: weights, optimizer, scheduler, RNG, data cursor, tokens, log-probabilities, publication; not seen: critic, rewards; log-probability gap at most 0.029, mean 0.029; 3 prompts accounted for</system-out>
    </testcase>
    <testcase classname="qualify.resume" name="forgetful">
      <failure type="resume.diverged" message="split after 2: update 3 is the first to differ. Likely cause: RNG is saved but not restored, or is drawn from after it was restored. This split ends an epoch.">fail resume.diverged: split after 2: update 3 is the first to differ. Likely cause: RNG is saved but not restored, or is drawn from after it was restored. This split ends an epoch.
  where: state/rng/1
  expected: int64[625] 17d350f326d7
  found: int64[625] 154fbb28fcfa
weights: 1 key, such as state/model/w: 6 of 6 differ, largest gap 0.118 (relative 1.61, 9,175,317,148,873,524,872 ULP)
optimizer: 1 key, such as state/optimizer/momentum: 6 of 6 differ, largest gap 1.31 (relative 0.274, 1,866,560,706,615,740 ULP)
RNG: 1 key, such as state/rng/1: 1 of 625 differ, largest gap 24 (relative 0.5)
still equal: scheduler, data cursor
  next: Restore every generator last, after building the model and skipping data, which also draw numbers.
  repeat: cd /srv/sample/project &amp;&amp; mkdir -p /srv/sample/scratch/qualify-9zvdbudw/resume/forgetful/arm-continuous-again
PYTHONHASHSEED=1 /srv/sample/torch-env/bin/python ../train.py --out /srv/sample/scratch/qualify-9zvdbudw/resume/forgetful/arm-continuous-again --stop 3
cd /srv/sample/project &amp;&amp; mkdir -p /srv/sample/scratch/qualify-9zvdbudw/resume/forgetful/arm-split-2-again
PYTHONHASHSEED=2 /srv/sample/torch-env/bin/python ../train.py --out /srv/sample/scratch/qualify-9zvdbudw/resume/forgetful/arm-split-2-again --stop 2
PYTHONHASHSEED=1 /srv/sample/torch-env/bin/python ../train.py --out /srv/sample/scratch/qualify-9zvdbudw/resume/forgetful/arm-split-2-again --stop 3 --with unloaded-rng --resume</failure>
    </testcase>
  </testsuite>
  <testsuite name="native" time="0.54" tests="1" failures="0" errors="0">
    <testcase classname="qualify.native" name="native">
      <system-out>pass native.ok: 1 of 1 library load; 1 judged strictly, 0 from JIT caches</system-out>
    </testcase>
  </testsuite>
</testsuites>
