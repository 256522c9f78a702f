"""Search inside messages. PostgreSQL runs these too."""

import pytest

from agent_core import ConfigurationError, Context, Media, Message
from agent_tools import ToolCall, tool
from agent_tools.conversations.conversation import go_to_hit


def found(store, words, **options):
    return [info.id for info in store.search(words, **options).items]


def saying(store, id, *texts, **options):
    return store.create(id=id, context=Context(map(Message.user, texts)), **options)


def test_all_words_are_found_in_any_order_across_title_and_messages(opened):
    store = opened("Lovely.", "Take the ferry.", "No.")
    chat = store.open("trip")
    chat.send("Planning a holiday")
    chat.send("What about Zanzibar?")
    store.open("other").send("Is the ferry late?")
    saying(store, "hers", "Zanzibar ferry", owner="ann")
    assert found(store, "ferry") == ["other", "trip"]
    assert found(store, "FERRY zanzibar holiday") == ["trip"]
    assert found(store, "zanzibar late") == found(store, "zanzi") == []
    assert found(store, "ferry zanzi", partial=True) == ["trip"]
    assert found(store, "zanzibar", owner="ann") == ["hers"]
    assert store.search("zanzibar").items == (chat.info,)
    chat.rename("Summer plans")
    assert [(info.id, info.snippet) for info in store.search("summer").items] == [("trip", None)]
    assert store.search("summer ferry").items[0].snippet == "Take the ferry."
    chat.rename("Winter")
    assert found(store, "summer") == []


def test_case_accents_and_scripts_without_spaces(opened):
    store = opened()
    saying(
        store,
        "a",
        "Crème brûlée in Łódź, Straße, İstanbul, re\u0301sume\u0301, naive, ΟΔΌΣ, ｆｕｌｌ, 我住在北京市, 안녕 हिन्दी",
    )
    for words in [
        "creme BRULEE",
        "lodz",
        "strasse",
        "istanbul",
        "résumé",
        "naïve",
        "οδος",
        "full",
        "北京",
        "住",
        "안녕",
        "हिन्दी",
    ]:
        assert found(store, words) == ["a"], words
    assert found(store, "京北") == []


def test_vowel_signs_tell_words_apart(opened):
    store = opened()
    saying(store, "work", "आज काम है")
    saying(store, "less", "पानी कम है")
    assert [(info.id, info.snippet) for info in store.search("काम").items] == [("work", "आज काम है")]
    assert found(store, "कम") == found(store, "पान", partial=True) == ["less"]


def test_a_trade_mark_sign_is_no_part_of_its_word(opened):
    store = opened()
    saying(store, "a", "Acme™ and Swift℠")
    assert found(store, "acme swift") == found(store, "Acme™") == ["a"]


def test_any_typed_text_is_only_text(opened):
    store = opened()
    saying(store, "a", "cats AND dogs, not NEAR o'clock \0 \ud800 " + "x" * 5000)
    for words in [
        '"cats',
        "cats AND",
        "-cats",
        "cats*",
        "NEAR(cats dogs)",
        "o'clock",
        "cats:* & !dogs",
        "x" * 900,
        "cats\0\ud800",
    ]:
        assert found(store, words) == found(store, words, partial=True) == ["a"], words
    for words in ["", " ", "%", "_", "'", "\\", "*", "cats OR birds", "words:cats"]:
        assert found(store, words) == [], words
    for words in [None, "a" * 1001, " ".join(map(str, range(100)))]:
        with pytest.raises(ConfigurationError, match="A search"):
            store.search(words)


def test_a_snippet_is_one_line_around_the_word(opened):
    store = opened()
    saying(store, "a", "Hello", "cafeteria " + "Straße\n" * 200 + "the Café is shut " + "today " * 200)
    text = store.search("cafe").items[0].snippet
    assert text.startswith("…Straße Straße") and "the Café is shut" in text and text.endswith("…") and len(text) < 170


def test_a_message_with_more_words_than_the_index_takes_is_stored(opened):
    store = opened()
    saying(store, "a", " ".join(f"w{number}" for number in range(200_000)))
    assert found(store, "w50000") == ["a"]


def test_results_come_in_pages(opened):
    store = opened()
    for id in "abc":
        saying(store, id, "same")
    first = store.search("same", limit=2)
    assert [info.id for info in first.items] + found(store, "same", after=first.next) == ["c", "b", "a"]


def test_what_was_said_in_any_version_is_found(opened):
    store = opened(ToolCall("", "look"), "apples", "pears", tools=[tool(lambda: "hidden", name="look")])
    chat = store.open("a")
    chat.send("fruit")
    assert found(store, "hidden") == []
    chat.edit(0, "dessert")
    for current, other in (("pears", "apples"), ("apples", "pears")):
        results = [info for words in (current, other) for info in store.search(words).items]
        assert [(info.snippet, info.in_other_version) for info in results] == [(current, False), (other, True)]
        assert found(store, "fruit dessert") == ["a"] and found(store, other, owner="ann") == []
        chat.switch_version(0, 0)
    chat.delete()
    saying(store, "b", "other").withdraw(0)
    assert found(store, "apples") == found(store, "dessert") == []
    assert found(store, "other") == ["b"]


def test_other_forms_of_a_word_and_the_names_of_attachments_are_found(opened):
    store = opened()
    sheet = Media.from_bytes(b"private", "text/plain", "Q3_budget-final.csv")
    store.create(
        id="a", context=Context([Message.user("We were running the invoices, книги, வீடுகள்"), Message("user", [sheet])])
    )
    for words in ["run", "runs invoice", "invoicing", "книга", "வீடு", "budgets", "q3_budget-final.csv"]:
        assert found(store, words) == ["a"], words
    assert found(store, "runway") == found(store, "private") == []
    assert found(store, "runni", partial=True) == ["a"]
    assert store.search("budget").items[0].snippet == "Q3_budget-final.csv"


def test_the_hit_is_the_message_with_most_of_the_words_however_deep_its_version(opened):
    store = opened("One", "Straße and Cafe\u0301s, 北京", "Three", "A café")
    chat = store.open("a")
    chat.send("first")
    chat.send("second")
    chat.regenerate()
    chat.edit(0, "other")
    assert go_to_hit(chat, "cafe", {}).snippet == "A café" and len(chat.context.messages) == 2
    hit = go_to_hit(chat, "strasse cafe 京", {})
    assert hit.words == ["Straße", "Cafe\u0301s", "京"]
    assert chat.context.messages[hit.position].text == hit.snippet
    assert go_to_hit(chat, "nothing", {}) is None
