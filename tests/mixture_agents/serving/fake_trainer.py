"""A trainer with no model, which fails as its rows tell it to. It starts in a moment."""

import json
import os
import signal
import time

from mixture_agents.serving.store import as_records


def learnt_in(run):
    """The ids in the newest checkpoint."""
    return json.loads(max(run.checkpoints.glob("step_*")).read_text())


class FakeTrainer:
    def __init__(self, settings):
        self.run = settings.run
        self.learnt = learnt_in(self.run)

    def opened(self):
        return f"v{len(self.learnt)}", False

    def learn(self, rows):
        for row in as_records(rows):
            if row["decision_id"] not in self.learnt:
                self.learnt.append(row["decision_id"])
                self._obey(row["decision_id"])
        return {"rows_learnt": len(rows)}

    def weights(self):
        return len(self.learnt)

    def save(self):
        """As a bandit's, it writes the checkpoint first."""
        if (self.run.root / "full").exists():
            return "", "No space left on device"
        (self.run.checkpoints / f"step_{len(self.learnt):04d}").write_text(json.dumps(self.learnt))
        if "unsavable" in self.learnt or (self.run.root / "broken").exists():
            raise TypeError("cannot be exported")
        return f"v{len(self.learnt)}", ""

    def _obey(self, order):
        if order == "raise":
            raise KeyError("no such column")
        if order == "die" or (order == "die once" and not (self.run.root / "died").exists()):
            (self.run.root / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if order == "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        if order == "hang":
            time.sleep(1000)
        while order == "spin":
            pass
