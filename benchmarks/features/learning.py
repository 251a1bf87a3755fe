"""Reviewing, fine-tuning and switching."""

from benchmarks.features.ways import PHOTOS, Feature, Ways


def learning(ways: Ways) -> dict[str, Feature]:
    client, run, untrained = ways.client, ways.run, ways.client.spaces()[0].name

    def with_labels_alone() -> None:
        """With feedback, a collection whose labels mostly have one picture would be adapted instead."""
        for each in client.feedback_page().feedback:
            client.delete_feedback(each.id)
        for space in client.spaces():
            if space.trained:
                client.drop_space(space.name)

    def finetune_on_the_page(_: None) -> None:
        ways.click("Fine-tune")
        ways.wait_for("li[aria-label^=tuned] button.danger:enabled")

    def trained() -> str:
        client.wait(client.switch(untrained))
        return client.spaces()[-1].name

    def switch_on_the_page(space: str) -> None:
        ways.click("Switch to this")
        ways.wait_for(f"li[aria-label={space}].in-use")

    def open_quality() -> None:
        ways.open("quality", "[role=meter]")

    return {
        "review doubtful photos": Feature(
            lambda _: ways.send("GET", "/queries"),
            lambda _: client.review(),
            lambda _: run("review"),
            lambda _: ways.show("review", "[aria-label=Candidates] li"),
            lambda: ways.open("search", "input[type=file]"),
            lambda: client.identify(*ways.copies(PHOTOS[8:9])),  # one that has had no feedback
        ),
        "fine-tune": Feature(
            lambda _: ways.job("/jobs/finetune", json={}),
            lambda _: client.wait(client.finetune()),
            lambda _: run("finetune"),
            finetune_on_the_page,
            open_quality,
            with_labels_alone,
            repeats=1,
        ),
        "switch to a fine-tune": Feature(
            lambda space: ways.job("/spaces/switch", json={"space": space}),
            lambda space: client.wait(client.switch(space)),
            lambda space: run("switch", space),
            switch_on_the_page,
            open_quality,
            trained,
            repeats=1,
        ),
    }
