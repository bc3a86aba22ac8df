"""Random choices that a case remembers, so that a campaign can say what it has covered."""


class Chooser:
    """For a builder that has a `chance` and a `case`."""

    def pick(self, topic, *choices):
        choice = self.chance.choice(choices)
        self.case.kinds.add(f"{topic}: {choice}")
        return choice

    def maybe(self, kind, probability):
        if is_chosen := self.chance.random() < probability:
            self.case.kinds.add(kind)
        return is_chosen
