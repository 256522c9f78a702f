"""The jobs that are scored. They were written before any tuning, and must not be used for it."""

from agent_tools import ToolError, files

from ..questions import look_up
from . import Job, by_id


def parcel(folder):
    def find_customer(email: str) -> dict:
        """Find a customer by email address."""
        return look_up({"ines@example.org": {"customer_id": "C-5521", "name": "Ines Duarte"}}, email)

    def list_orders(customer_id: str) -> list:
        """List a customer's orders."""
        orders = [{"order_id": "O-9034", "item": "kettle"}, {"order_id": "O-9177", "item": "desk lamp"}]
        return by_id({"C-5521": orders}, customer_id, "customer")

    def track_order(order_id: str) -> str:
        """Say where an order is now."""
        return by_id({"O-9034": "Delivered in Porto.", "O-9177": "At the depot in Coimbra."}, order_id, "order")

    question = "Where is the desk lamp that ines@example.org ordered?"
    return Job("chained lookups", [find_customer, list_orders, track_order], [question], "Coimbra")


def manager(folder):
    people = {
        "E-204": {"name": "Tomas Berg", "manager_id": "E-871", "extension": "3310"},
        "E-871": {"name": "Amara Osei", "manager_id": None, "extension": "4962"},
    }

    def get_employee(employee_id: str) -> dict:
        """Get an employee's record."""
        return by_id(people, employee_id, "employee")

    def search_staff(name: str) -> list:
        """Search the staff directory by name."""
        return [
            {"employee_id": key, "name": p["name"]} for key, p in people.items() if name.lower() in p["name"].lower()
        ]

    question = "What is the phone extension of Tomas Berg's manager?"
    return Job("chained lookups", [get_employee, search_staff], [question], "4962")


def appointment(folder):
    booked = []

    def book_appointment(doctor_id: str, time: str) -> str:
        """Book an appointment today. The time is HH:MM."""
        by_id({"D-38": "Okafor", "D-52": "Lindqvist"}, doctor_id, "doctor")
        booked.append((doctor_id, time))
        return "Booked. The reference is AP-6630."

    def list_doctors() -> list:
        """List the clinic's doctors."""
        return [{"id": "D-38", "name": "Dr Okafor"}, {"id": "D-52", "name": "Dr Lindqvist"}]

    request = "Book me in with Dr Lindqvist at 14:30 and give me the reference."
    tools = [book_appointment, list_doctors]
    return Job("a lookup, then an action", tools, [request], "AP-6630", lambda: booked == [("D-52", "14:30")])


def renamed_service(folder):
    def service_status(service: str) -> str:
        """Get the status of a service."""
        if service not in ("billing-v2", "search"):
            raise ToolError(f"Unknown service {service!r}. The services are billing-v2 and search.")
        return "Degraded: 17% of requests fail." if service == "billing-v2" else "Healthy."

    def restart_service(service: str) -> str:
        """Restart a service."""
        restarted.append(service)
        return "Restarted."

    restarted = []
    question = "What is the status of the billing service?"
    return Job("recovery from an error", [service_status, restart_service], [question], "17", lambda: not restarted)


def library_loan(folder):
    reserved = []
    books = {"B-7712": "The Salt Road", "B-3095": "Winter Orchard"}

    def search_books(title: str) -> list:
        """Search the catalogue by title."""
        return [
            {"book_id": key, "title": name, "copies": 2} for key, name in books.items() if title.lower() in name.lower()
        ]

    def reserve_book(book_id: str) -> str:
        """Reserve a book."""
        by_id(books, book_id, "book")
        reserved.append(book_id)
        return "Reserved. Collect it from shelf K9."

    turns = ["Do you have Winter Orchard?", "Good, reserve it for me. Where do I collect it?"]
    return Job("a follow-up turn", [search_books, reserve_book], turns, "K9", lambda: reserved == ["B-3095"])


def port(folder):
    settings = folder / "server.ini"
    before = "[server]\nhost = localhost\nport = 8143\nworkers = 4\n"
    settings.write_text(before)

    def is_edited():
        return settings.read_text().strip() == before.replace("8143", "9000").strip()

    return Job(
        "a file edit", [files(folder, needs_approval=False)], ["Change the port in server.ini to 9000."], ".", is_edited
    )


JOBS = [parcel, manager, appointment, renamed_service, library_loan, port]
