"""A sale on an offer's own terms is booked, and one that was acknowledged is never lost."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from offerpilot.cli import main
from tests.faults.support import Server, archived, command, eventually, train

PRIVATE_MOUNTS = ("unshare", "--map-root-user", "--mount")


def test_a_purchase_after_a_decline_is_booked(server):
    server.sell("s", "off40", 0)
    assert [server.outcome("s", 5_000).json().get("status") for _ in range(2)] == ["booked", "repeated"]
    assert server.outcome("s", 4_000).status_code == 409
    status = server.status()
    assert (status["sessions"], status["purchases"], status["revenue"], status["open_offers"]) == (
        1,
        1,
        90,
        0,
    )


def test_a_purchase_is_called_booked_once_however_its_repeats_fare(server):
    server.sell("s")
    with server.redis.full():
        assert server.outcome("s", 1_000).status_code == 503
    server.recovered()
    assert server.outcome("s", 1_000).json()["status"] == "repeated"


def test_an_earlier_offer_stays_payable_after_a_lower_max_quantity(server, tmp_path):
    server.offer("s", "off40")
    server.publish(train(tmp_path / "lower", pricing={"max_quantity": 100}))
    assert server.offer("later")["max_quantity"] == 100
    assert server.outcome("s", 60_000, revenue=1_080, offer_id="off40").json()["status"] == "booked"


def test_an_archiver_that_starts_while_the_model_folder_is_away_does_not_make_it(server, tmp_path):
    archive = tmp_path / "model" / "state" / "archive"
    arguments = "sidecar", "model", "--lone=points", "--archive-only", "--once", "--archive", str(archive)
    assert main([*arguments, "--redis", server.redis.url]) == 2
    assert not (tmp_path / "model").exists()


def remove(folder):
    """One pass can miss a file that the archiver writes meanwhile."""
    eventually(lambda: shutil.rmtree(folder, ignore_errors=True) or not folder.exists())


def test_the_books_survive_a_model_folder_that_is_replaced(model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    with Server(folder) as server:
        server.sell("first")
        server.offer("waiting", "off40")

        remove(folder)
        assert server.outcome("waiting", 1_000).status_code == 503
        eventually(lambda: "Acknowledging nothing" in server.log())
        assert not folder.exists()
        shutil.copytree(model, folder)
        eventually(lambda: server.outcome("waiting", 1_000).status_code == 200)

        # This time the old folder is kept, and the new one brings older books of its own.
        eventually(lambda: server.log().count("The books are in") == 1)
        shutil.copytree(folder, tmp_path / "copy")
        server.sell("third")
        folder.rename(tmp_path / "old")
        (tmp_path / "copy").rename(folder)
        eventually(lambda: server.log().count("The books are in") == 2)
        server.recovered()
        server.sell("fourth")
        assert "rollout off" in command("rollout", "off", "--data-dir", folder / "state")
        eventually(lambda: server.children("sidecar"))
        server.process.kill()
    with Server(folder) as server:
        assert server.status()["revenue"] == 4 * 18
        command("rollout", "full", "--data-dir", folder / "state")
        server.sell("fifth")
        remove(folder)
    assert "100% of members" in command("rollout", "--data-dir", folder / "state")


def test_a_full_disk_stops_acknowledgements_and_loses_none(model, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*PRIVATE_MOUNTS, "true"]).returncode:
        pytest.skip("needs to mount a small disk")
    disk, kept = tmp_path / "disk", tmp_path / "kept"
    disk.mkdir()
    # The disk exists for the server alone, so what is on it when the server ends is copied out.
    script = f'mount -t tmpfs -o size=8m small {disk} && "$@"; cp -r {disk} {kept}'
    with Server(
        model, "--data-dir", disk / "state", launcher=[*PRIVATE_MOUNTS, "sh", "-c", script, "sh"]
    ) as server:
        filler, sold = Path(f"/proc/{server.process.pid}/root{disk}/filler"), []

        def sell_until_refused(name):
            for n in range(100):
                server.offer(f"{name}-{n}", "off40")
            with pytest.raises(OSError, match="No space"):
                filler.write_bytes(bytes(8 * 2**20))
            for n in range(100):
                if server.outcome(f"{name}-{n}", 1_000).status_code != 200:
                    return f"{name}-{n}"
                sold.append(n)

        refused = sell_until_refused("first")
        assert "No space left" in server.log()
        filler.unlink()
        eventually(lambda: server.outcome(refused, 1_000).status_code == 200)
        assert sell_until_refused("second")
        server.children("offerpilot serve")[0].terminate()
        server.process.wait()

    with Server(model, "--data-dir", kept / "state") as server:
        assert server.status()["purchases"] - len(sold) in (1, 2)  # the last refused one may have been stored
        quantity = server.status()["quantity"]
    assert archived(kept / "state" / "archive")[1] == quantity


def test_a_fallback_that_missed_a_reprice_is_booked_at_the_price_shown(model, redis, tmp_path):
    dearer = train(tmp_path / "dearer", pricing={"list_price": 0.031})
    first, second = (Server(model, "--redis", redis.url) for _ in range(2))
    with first, second:
        with redis.full():
            assert second.outcome("nobody", 0).status_code == 503
            command("publish", dearer, "--yes", "--redis", redis.url)
            assert first.offer("s")["price"] == 0.018
            first.process.send_signal(signal.SIGSTOP)
        try:
            second.recovered()
            second.outcome("s", 1_000, offer_id="off40")
        finally:
            first.process.send_signal(signal.SIGCONT)
        eventually(lambda: second.outcome("s", 1_000, offer_id="off40").status_code == 200)
        assert second.status()["revenue"] == 18
