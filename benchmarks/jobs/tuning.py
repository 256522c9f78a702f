"""The jobs to try prompts on."""

from agent_tools import ToolError

from ..questions import look_up
from . import Job, by_id, file_edit


def balance(folder):
    def get_balance(account_id: str) -> dict:
        """Get the balance of an account."""
        return by_id({"A-6402": {"balance": 1875, "currency": "EUR"}}, account_id, "account")

    def find_account(owner: str) -> dict:
        """Find the account of a person."""
        return look_up({"mei": {"account_id": "A-6402"}}, owner)

    return Job("chained lookups", [get_balance, find_account], ["How much money does Mei Tanaka have?"], "1,?875")


def greenhouse(folder):
    def read_sensor(sensor_id: int) -> str:
        """Read a sensor."""
        return by_id({417: "61% humidity", 562: "23.5 C"}, sensor_id, "sensor")

    def list_sensors(site_id: int) -> list:
        """List the sensors at a site."""
        return by_id({88: [{"id": 417, "kind": "humidity"}, {"id": 562, "kind": "temperature"}]}, site_id, "site")

    def list_sites() -> list:
        """List all sites."""
        return [{"id": 73, "name": "Barn"}, {"id": 88, "name": "Greenhouse"}]

    return Job(
        "chained lookups", [read_sensor, list_sensors, list_sites], ["How warm is it in the greenhouse?"], r"23\.5"
    )


def meeting_room(folder):
    booked = []

    def book_room(room_id: str, hour: int) -> str:
        """Book a meeting room for one hour."""
        by_id({"R-14": "Atlas", "R-27": "Juniper"}, room_id, "room")
        booked.append((room_id, hour))
        return "Booked. The door code is 5082."

    def find_room(name: str) -> dict:
        """Find a meeting room by name."""
        return look_up({"atlas": {"room_id": "R-14"}, "juniper": {"room_id": "R-27"}}, name)

    request = "Book the Juniper room at 10 and tell me the door code."
    return Job("a lookup, then an action", [book_room, find_room], [request], "5082", lambda: booked == [("R-27", 10)])


def fare(folder):
    def get_fare(origin: str, destination: str) -> str:
        """Get the train fare between two stations."""
        if (origin, destination) != ("VLM", "OSK"):
            raise ToolError("Stations must be given as codes. Use station_code to get them.")
        return "46 crowns"

    def station_code(station: str) -> str:
        """Get the code of a station."""
        return look_up({"velmar": "VLM", "ostrak": "OSK"}, station)

    return Job("recovery from an error", [get_fare, station_code], ["What is the fare from Velmar to Ostrak?"], "46")


def ticket(folder):
    closed = []

    def list_tickets() -> list:
        """List the open tickets."""
        return [{"id": "T-310", "title": "Printer jams"}, {"id": "T-458", "title": "VPN is slow"}]

    def close_ticket(ticket_id: str) -> str:
        """Close a ticket."""
        closed.append(ticket_id)
        return f"Closed {ticket_id}."

    turns = ["Which tickets are open?", "Close the one about the VPN."]
    return Job("a follow-up turn", [list_tickets, close_ticket], turns, "closed", lambda: closed == ["T-458"])


def version(folder):
    before = 'name = "heron"\nversion = "0.7.3"\nlicense = "MIT"\n'
    request = "Set the version in project.toml to 1.0.0."
    return file_edit(folder / "project.toml", before, before.replace("0.7.3", "1.0.0"), request)


def stock(folder):
    def count_stock(product: str, warehouse: str) -> int:
        """Count a product's units in a warehouse."""
        if warehouse not in ("north-1", "south-2"):
            raise ToolError(f"There is no warehouse {warehouse!r}. Use north-1 or south-2.")
        return 264 if warehouse == "north-1" else 39

    return Job("recovery from an error", [count_stock], ["How many hinges are in the southern warehouse?"], "39")


def captain(folder):
    def get_ship(name: str) -> dict:
        """Get a ship's record."""
        return look_up({"petrel": {"name": "Petrel", "built": 1998, "captain_id": "P-66"}}, name)

    def get_person(person_id: str) -> dict:
        """Get a person's record."""
        return by_id({"P-66": {"name": "Noor Haddad", "home": "Tromso"}}, person_id, "person")

    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        return look_up({"troms": "Sleet, -3 C"}, city)

    question = "What is the weather in the home town of the Petrel's captain?"
    return Job("chained lookups", [get_ship, get_person, get_weather], [question], "sleet")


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
    before = "[server]\nhost = localhost\nport = 8143\nworkers = 4\n"
    request = "Change the port in server.ini to 9000."
    return file_edit(folder / "server.ini", before, before.replace("8143", "9000"), request)


JOBS = [balance, greenhouse, meeting_room, fare, ticket, version, stock, captain]
JOBS += [parcel, manager, appointment, renamed_service, library_loan, port]
