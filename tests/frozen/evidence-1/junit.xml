<?xml version="1.0" encoding="utf-8"?>
<testsuites name="qualify" tests="11" failures="2" errors="0">
  <testsuite name="deps" time="0.92" tests="1" failures="0" errors="0">
    <testcase classname="qualify.deps" name="deps">
      <system-out>pass deps.ok: no lock; requirements of 135 installed
warn deps.doubly-installed: jinja2 is installed 2 times
  where: jinja2
  found: 3.1.6 at /srv/sample/torch-env/lib/python3.11/site-packages/jinja2-3.1.6.dist-info, 3.1.6 at /srv/sample/python/lib/python3.11/site-packages/jinja2-3.1.6.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: hypothesis is installed 2 times
  where: hypothesis
  found: 6.177.3 at /srv/sample/torch-env/lib/python3.11/site-packages/hypothesis-6.177.3.dist-info, 6.155.2 at /srv/sample/python/lib/python3.11/site-packages/hypothesis-6.155.2.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: pluggy is installed 2 times
  where: pluggy
  found: 1.7.0 at /srv/sample/torch-env/lib/python3.11/site-packages/pluggy-1.7.0.dist-info, 1.6.0 at /srv/sample/python/lib/python3.11/site-packages/pluggy-1.6.0.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: numpy is installed 2 times
  where: numpy
  found: 2.4.6 at /srv/sample/torch-env/lib/python3.11/site-packages/numpy-2.4.6.dist-info, 2.4.6 at /srv/sample/python/lib/python3.11/site-packages/numpy-2.4.6.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: sympy is installed 2 times
  where: sympy
  found: 1.14.0 at /srv/sample/torch-env/lib/python3.11/site-packages/sympy-1.14.0.dist-info, 1.14.0 at /srv/sample/python/lib/python3.11/site-packages/sympy-1.14.0.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: pygments is installed 2 times
  where: pygments
  found: 2.21.1 at /srv/sample/torch-env/lib/python3.11/site-packages/pygments-2.21.1.dist-info, 2.20.0 at /srv/sample/python/lib/python3.11/site-packages/pygments-2.20.0.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: sortedcontainers is installed 2 times
  where: sortedcontainers
  found: 2.4.0 at /srv/sample/torch-env/lib/python3.11/site-packages/sortedcontainers-2.4.0.dist-info, 2.4.0 at /srv/sample/python/lib/python3.11/site-packages/sortedcontainers-2.4.0.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: pyyaml is installed 2 times
  where: pyyaml
  found: 6.0.5 at /srv/sample/torch-env/lib/python3.11/site-packages/pyyaml-6.0.5.dist-info, 6.0.3 at /srv/sample/python/lib/python3.11/site-packages/pyyaml-6.0.3.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: networkx is installed 2 times
  where: networkx
  found: 3.6.1 at /srv/sample/torch-env/lib/python3.11/site-packages/networkx-3.6.1.dist-info, 3.6.1 at /srv/sample/python/lib/python3.11/site-packages/networkx-3.6.1.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: mypy-extensions is installed 2 times
  where: mypy-extensions
  found: 1.2.0 at /srv/sample/torch-env/lib/python3.11/site-packages/mypy_extensions-1.2.0.dist-info, 1.1.0 at /srv/sample/python/lib/python3.11/site-packages/mypy_extensions-1.1.0.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: pytest is installed 2 times
  where: pytest
  found: 9.2.0 at /srv/sample/torch-env/lib/python3.11/site-packages/pytest-9.2.0.dist-info, 9.0.3 at /srv/sample/python/lib/python3.11/site-packages/pytest-9.0.3.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: click is installed 2 times
  where: click
  found: 8.5.1 at /srv/sample/torch-env/lib/python3.11/site-packages/click-8.5.1.dist-info, 8.4.0 at /srv/sample/python/lib/python3.11/site-packages/click-8.4.0.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: packaging is installed 2 times
  where: packaging
  found: 26.4 at /srv/sample/torch-env/lib/python3.11/site-packages/packaging-26.4.dist-info, 26.2 at /srv/sample/python/lib/python3.11/site-packages/packaging-26.2.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: iniconfig is installed 2 times
  where: iniconfig
  found: 2.3.1 at /srv/sample/torch-env/lib/python3.11/site-packages/iniconfig-2.3.1.dist-info, 2.3.0 at /srv/sample/python/lib/python3.11/site-packages/iniconfig-2.3.0.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: mpmath is installed 2 times
  where: mpmath
  found: 1.3.0 at /srv/sample/torch-env/lib/python3.11/site-packages/mpmath-1.3.0.dist-info, 1.3.0 at /srv/sample/python/lib/python3.11/site-packages/mpmath-1.3.0.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: typing-extensions is installed 2 times
  where: typing-extensions
  found: 4.16.0 at /srv/sample/torch-env/lib/python3.11/site-packages/typing_extensions-4.16.0.dist-info, 4.15.0 at /srv/sample/python/lib/python3.11/site-packages/typing_extensions-4.15.0.dist-info
  next: Uninstall it until none is left, then install it once.
warn deps.doubly-installed: markupsafe is installed 2 times
  where: markupsafe
  found: 3.0.4 at /srv/sample/torch-env/lib/python3.11/site-packages/markupsafe-3.0.4.dist-info, 3.0.3 at /srv/sample/python/lib/python3.11/site-packages/markupsafe-3.0.3.dist-info
  next: Uninstall it until none is left, then install it once.</system-out>
    </testcase>
  </testsuite>
  <testsuite name="sources" time="0.04" tests="1" failures="0" errors="0">
    <testcase classname="qualify.sources" name="src">
      <system-out>pass sources.ok: 1 of 1 file as pinned</system-out>
    </testcase>
  </testsuite>
  <testsuite name="imports" time="0.11" tests="1" failures="0" errors="0">
    <testcase classname="qualify.imports" name="json">
      <system-out>pass imports.ok: json imports; 19 libraries mapped</system-out>
    </testcase>
  </testsuite>
  <testsuite name="recipe" time="0.13" tests="1" failures="0" errors="0">
    <testcase classname="qualify.recipe" name="recipe">
      <system-out>pass recipe.ok: 1 of 1 setting as planned, in 1 launch (torchrun)</system-out>
    </testcase>
  </testsuite>
  <testsuite name="tests" time="0.05" tests="1" failures="0" errors="0">
    <testcase classname="qualify.tests" name="tests">
      <system-out>pass tests.ok: 1 of 1 test passed</system-out>
    </testcase>
  </testsuite>
  <testsuite name="objectives" time="1.60" tests="2" failures="1" errors="0">
    <testcase classname="qualify.objectives" name="value-loss">
      <failure type="objectives.wrong-gradient" message="its gradient is wrong in 41 of 53 cases, held against value-loss. On every case it equals value-loss with factor = 0.5.&#10;The smallest: one token, before any step (in range).&#10;Its inputs: values 0.4; old_values 0.4; returns 1; mask 1">fail objectives.wrong-gradient: its gradient is wrong in 41 of 53 cases, held against value-loss. On every case it equals value-loss with factor = 0.5.
The smallest: one token, before any step (in range).
Its inputs: values 0.4; old_values 0.4; returns 1; mask 1
  where: the reference stack's value-loss
  expected: value 0.36; gradient -1.2
  found: value 0.18; gradient -0.6
  next: Fix the function; or if it is meant so, state its `definition`, `reduction` and `parameters` in the plan.</failure>
    </testcase>
    <testcase classname="qualify.objectives" name="gae">
      <system-out>pass objectives.ok: the reference stack's gae: 10 of 10 cases agree in value; as gae, generalised advantage estimation (gamma = 1, lam = 0.95)</system-out>
    </testcase>
  </testsuite>
  <testsuite name="model" time="3.05" tests="1" failures="0" errors="0">
    <testcase classname="qualify.model" name="tiny">
      <system-out>pass model.ok: 11,112 actor parameters, 10,824 critic parameters, 2 physical layers, 4 layer visits; config blob b74e2d0e4c96; in miniature, by the reference modules: logits, gradients, values, cached decoding, recomputation, packing, draft export</system-out>
    </testcase>
  </testsuite>
  <testsuite name="resume" time="1.62" tests="2" failures="1" errors="0">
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
  repeat: cd /srv/sample/project &amp;&amp; mkdir -p /srv/sample/scratch/qualify-48ga89pf/resume/forgetful/arm-continuous-again
PYTHONHASHSEED=1 /srv/sample/torch-env/bin/python ../train.py --out /srv/sample/scratch/qualify-48ga89pf/resume/forgetful/arm-continuous-again --stop 3
cd /srv/sample/project &amp;&amp; mkdir -p /srv/sample/scratch/qualify-48ga89pf/resume/forgetful/arm-split-2-again
PYTHONHASHSEED=2 /srv/sample/torch-env/bin/python ../train.py --out /srv/sample/scratch/qualify-48ga89pf/resume/forgetful/arm-split-2-again --stop 2
PYTHONHASHSEED=1 /srv/sample/torch-env/bin/python ../train.py --out /srv/sample/scratch/qualify-48ga89pf/resume/forgetful/arm-split-2-again --stop 3 --with unloaded-rng --resume</failure>
    </testcase>
  </testsuite>
  <testsuite name="native" time="0.53" tests="1" failures="0" errors="0">
    <testcase classname="qualify.native" name="native">
      <system-out>pass native.ok: 1 of 1 library load; 1 judged strictly, 0 from JIT caches</system-out>
    </testcase>
  </testsuite>
</testsuites>
