import subprocess
import sys

SCRIPT = """
import multiprocessing, offerpilot
from offerpilot.tables import write_table

def work():
    campaign = "examples/points.toml"
    return (
        offerpilot.evaluate(campaign, LOG).to_dict(),
        offerpilot.sweep(campaign, LOG, vary={"window_risk": [0.1]}).to_dict(),
        offerpilot.train(campaign, LOG).to_dict(),
        offerpilot.simulate(sessions=300).to_dict(),
    )

write_table(LOG, offerpilot.sample_log("points", 2_000))
parent = work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(work).get(60) == parent
"""


def test_a_forked_child_gets_what_its_parent_got(tmp_path):
    subprocess.run([sys.executable, "-c", f"LOG = {str(tmp_path / 'log.csv')!r}{SCRIPT}"], check=True)
