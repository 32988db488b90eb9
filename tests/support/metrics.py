from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import eventually


class Scrape:
    def __init__(self, text):
        self.text = text
        self._samples = [s for f in text_string_to_metric_families(text) for s in f.samples]

    def series(self, name, /, **labels):
        """The samples of fpgaplugin_<name> that have these labels."""
        return [
            sample
            for sample in self._samples
            if sample.name == f"fpgaplugin_{name}" and labels.items() <= sample.labels.items()
        ]

    def value(self, name, /, **labels):
        """The value of the one such series, or None if there is none."""
        found = self.series(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None


async def scrape(daemon):
    status, text = await daemon.get("/metrics")
    assert status == 200
    return Scrape(text)


async def until_metric(daemon, name, expected, /, **labels):
    async def reached():
        return (await scrape(daemon)).value(name, **labels) == expected

    await eventually(reached)
