"""The progress reporter's estimate of the remaining time."""

from types import SimpleNamespace

from lcdetect.training.progress import ProgressReporter


def test_remaining_time_excludes_the_first_step_and_updates_within_a_step(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr("lcdetect.training.progress.time", SimpleNamespace(monotonic=lambda: clock.now))
    progress = ProgressReporter(is_enabled=True)
    progress.start(0, 101)
    with progress.track_step(1):
        clock.now = 35
        progress.set_status("compiling")
    with progress.track_step(100):
        for step_fraction in (0.25, 0.5):
            clock.now += 50
            progress.set_status("mining", step_fraction)
    assert capsys.readouterr().err.splitlines() == [
        "00:35 elapsed, compiling",
        "26%, 01:25 elapsed, about 02:30 left, mining",
        "50%, 02:15 elapsed, about 01:40 left, mining",
    ]
