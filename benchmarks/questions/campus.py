"""The held-out set. Once its answers have guided a change, write another before measuring again."""

from . import Question, look_up


def find_book(title: str) -> dict[str, object]:
    """Look up a library book's author, shelf and number of copies available.

    Args:
        title: The title of the book.
    """
    books = {
        "salt roads": {"author": "Ines Varga", "shelf": "K14", "copies_available": 6},
        "glass harbour": {"author": "Ruth Okafor", "shelf": "B27", "copies_available": 13},
        "winter atlas": {"author": "Jon Petrov", "shelf": "M52", "copies_available": 4},
    }
    return look_up(books, title)


def get_course(code: str) -> dict[str, object]:
    """Get the teacher, room and weekday of a course.

    Args:
        code: The course code, such as ART100.
    """
    courses = {
        "bio210": {"teacher": "Helga Lindqvist", "room": "308", "weekday": "Wednesday"},
        "law115": {"teacher": "Marco Duarte", "room": "742", "weekday": "Friday"},
        "chem330": {"teacher": "Yuki Tanabe", "room": "519", "weekday": "Tuesday"},
    }
    return look_up(courses, code)


def staff_contact(name: str) -> dict[str, object]:
    """Get the email address and phone number of a member of staff.

    Args:
        name: The person's name.
    """
    staff = {
        "helga": {"email": "hl41@campus.example", "phone": "555-0172"},
        "marco": {"email": "md08@campus.example", "phone": "555-0139"},
        "yuki": {"email": "yt63@campus.example", "phone": "555-0186"},
    }
    return look_up(staff, name)


def next_bus(destination: str) -> str:
    """Get the departure time and fare of the next bus to a destination.

    Args:
        destination: Where the bus goes.
    """
    buses = {
        "airport": "departs at 14:35, fare 12 euros",
        "station": "departs at 09:50, fare 3 euros",
        "hospital": "departs at 11:20, fare 5 euros",
        "beach": "departs at 16:05, fare 8 euros",
    }
    return look_up(buses, destination)


TOOLS = [find_book, get_course, staff_contact, next_bus]

QUESTIONS = [
    Question("direct", "Who wrote the book Salt Roads?", ("Varga",)),
    Question("direct", "Which room is the course BIO210 in?", ("308",)),
    Question("direct", "What is Marco Duarte's email address?", ("md08@campus",)),
    Question("direct", "When does the next bus to the airport leave?", (r"14:35|2:35",)),
    Question("direct", "How many copies of Glass Harbour are available?", (r"\b13\b|thirteen",)),
    Question("direct", "Tell me who teaches CHEM330.", ("Tanabe",)),
    Question("direct", "bus fare beach", (r"(\b8|eight)\b",)),
    Question("direct", "Give me the phone number of Yuki Tanabe.", ("555-0186",)),
    Question("indirect", "I'd like to borrow Winter Atlas. Where in the library do I go?", ("M52",)),
    Question("indirect", "I signed up for LAW115. Which day do I need to keep free?", ("Friday",)),
    Question("indirect", "I need to call Helga Lindqvist about my essay.", ("555-0172",)),
    Question("indirect", "My aunt is in the hospital and I have no car. How soon can I set off?", ("11:20",)),
    Question("indirect", "I'm lost and CHEM330 starts in five minutes! Where should I run to?", ("519",)),
    Question("indirect", "How much money should I bring for the ride to the station?", (r"(\b3|three)\b",)),
    Question("two calls", "When are the next buses to the beach and to the station?", (r"16:05|4:05", "9:50")),
    Question("two calls", "Who are the authors of Glass Harbour and Winter Atlas?", ("Okafor", "Petrov")),
    Question("two calls", "Which shelf is Salt Roads on, and which room is LAW115 in?", ("K14", "742")),
    Question("two calls", "I need Yuki Tanabe's email and the bus fare to the airport.", ("yt63@campus", r"\b12\b")),
    Question("chained", "What is the phone number of the teacher of LAW115?", ("555-0139",)),
    Question("chained", "Find out who teaches BIO210, then give me their email address.", ("hl41@campus",)),
]
