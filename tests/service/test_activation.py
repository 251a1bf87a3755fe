"""What `activate` does with a catalogue that has one image of each product."""

import pytest

from tests.support import picture, run


@pytest.mark.both_stores
def test_a_space_trained_on_augmented_views_is_not_activated(live):
    client = live.client
    client.index({"label": f"product-{seed}", "image": picture(seed)} for seed in range(40))
    output = run("finetune", "--activate", "--url", live.url).stdout
    [job] = [job for job in client.jobs() if job.kind == "finetune"]
    result = client.job(job.id).result
    before, after = (row["values"]["map@r"] for row in result["report"]["tables"][0]["rows"])
    assert after > before
    assert (result["activated"], result["report"]["better"], result["report"]["verdict"]) == (
        False,
        False,
        "unmeasured",
    )
    assert [space.name for space in client.spaces() if "image" in space.serves] == ["tiny-clip"]
    assert "it is not recommended" in output
    for text in (output, client.report(result["space"])):
        assert "No gain has been measured" in text
        assert "better than" not in text
