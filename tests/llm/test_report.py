import json
from html.parser import HTMLParser

from pfl.llm import Task, evaluate

HOSTILE = '</script><!--<script>document.title="owned"</script><img src=x onerror=alert(1)>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.data = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.tags and self.tags[-1][1].get("class") == "episode" and data.strip():
            self.data.append(json.loads(data))


def page_for(words, folder):
    async def agent(messages):
        return f"{words} ```Right```"

    agent.settings = {"model": words}
    evaluate([Task.from_row({"board": "SFG", "task_id": words})], agent, folder)
    return Page(folder / "report.html")


def test_a_models_words_stay_text(tmp_path):
    plain, hostile = page_for("hello", tmp_path / "a"), page_for(HOSTILE, tmp_path / "b")
    assert hostile.tags == plain.tags
    (episode,) = hostile.data
    assert episode["messages"][2]["content"].startswith(HOSTILE)
    assert [step["grid"] for step in episode["steps"]] == ["_  P  G", "_  _  *"]


def test_the_page_loads_nothing(tmp_path):
    for _, attributes in page_for("hello", tmp_path).tags:
        assert not {"src", "href"} & attributes.keys()
