import random
import time
from concurrent.futures import ThreadPoolExecutor

from hermes_gensyn_delphi.bridges import session_pool
from hermes_gensyn_delphi.policy.denials import Denial


def test_under_contention_a_session_has_one_caller_at_a_time_and_ends_once(monkeypatch):
    monkeypatch.setattr(session_pool, "PLACES", 3)
    monkeypatch.setattr(session_pool, "IDLE_SECONDS", 0.002)
    table, made = session_pool.Sessions(), []

    class Session:
        def __init__(self, caller):
            self.caller, self.users, self.ends = caller, [], []
            made.append(self)

        def end(self):
            self.ends.append(list(self.users))

    def call(seed):
        chance = random.Random(seed)
        caller = chance.randrange(8)
        make, fits = (lambda: Session(caller)), (lambda _: chance.random() < 0.9)
        how = {"owner": caller == 0, "until": time.monotonic() + 0.05, "keep": caller != 1}
        try:
            with table.lend(caller, make, fits, **how) as session:
                session.users.append(seed)
                time.sleep(chance.random() / 1000)
                assert (session.caller, session.users, session.ends) == (caller, [seed], [])
                session.users.clear()
        except Denial:
            return False
        return True

    with ThreadPoolExecutor(8) as threads:
        assert any(list(threads.map(call, range(1000))))
    reaper = table._reaper
    table.close()
    if reaper:
        reaper.join(30)
    assert len(made) > 8
    assert [session.ends for session in made] == [[[]]] * len(made)
