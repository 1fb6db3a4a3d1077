"""What a check is."""

import copy


class Broken(BaseException):
    """A check has failed. It is no `Exception`, so that no driver takes it for the cloud's."""

    def __init__(self, name, message):
        super().__init__(f"{name}: {message}")
        self.name = name


class Check:
    """A check has a method for each of these moments that it cares about.

    began()                        a term has read the store
    died(), stalled()              the process has ended; it has stood still
    committed(changes)             the store has written keys, whether or not the server learns so
    answered(batch, records, first)  replies go out. After a term's first batch, clients read all
    started(call), performed(call), heard(call, result)
    listed(call, observation)      the engine is told of a listing that it should heed
    launching(cloud, owner), created(cloud, thing), deleting(cloud, thing), omitted(cloud, thing)
    landing_late(call)             a launch arrives after its process has died
    backing_up(memo), restored(memo)
    cut_off()                      a config that was cut off is about to be read
    ordering(what, *about)         an order is on its way
    ordered(what, *about)          it has been acknowledged
    connected(job)                 a client has created a job, or has attached to it again
    command_started(name, process) a node starts a command; `name` is the node and the job's key
    losing(job_id)                 the follower is about to report that a job has no status
    stepped()                      an action, and the time after it, have passed
    settled()                      the run has ended, and nothing is left
    """

    name = ""
    rolled_back = ()
    """The attributes that a restored backup takes back to how they were."""

    def __init__(self, server, witness):
        self.server, self.witness = server, witness

    def fail(self, message):
        raise Broken(self.name, message)

    def backing_up(self, memo):
        memo[self] = {name: copy.copy(getattr(self, name)) for name in self.rolled_back}

    def restored(self, memo):
        for name, value in memo[self].items():
            setattr(self, name, copy.copy(value))
