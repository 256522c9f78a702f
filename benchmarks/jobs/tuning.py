"""The jobs to try prompts on."""

from agent_tools import ToolError

from ..questions import look_up
from . import FAILURE, Job, by_id, file_edit, lookup


def balance(folder):
    @lookup
    def get_balance(account_id: str) -> dict:
        """Get the balance of an account."""
        return by_id({"A-6402": {"balance": 1875, "currency": "EUR"}}, account_id, "account")

    @lookup
    def find_account(owner: str) -> dict:
        """Find the account of a person."""
        return look_up({"mei": {"account_id": "A-6402"}}, owner)

    return Job("chained lookups", [get_balance, find_account], ["How much money does Mei Tanaka have?"], "1,?875")


def gate(folder):
    @lookup
    def find_booking(surname: str) -> dict:
        """Find a passenger's booking."""
        return look_up({"novak": {"passenger": "Petra Novak", "flight": "QL482", "seat": "14C"}}, surname)

    @lookup
    def flight_status(flight: str) -> dict:
        """Current status of a flight, by its number."""
        return by_id({"QL482": {"departs": "18:25", "gate": "B37"}}, flight, "flight")

    return Job("chained lookups", [find_booking, flight_status], ["Which gate does Petra Novak leave from?"], "B37")


def captain(folder):
    @lookup
    def get_ship(name: str) -> dict:
        """Get a ship's record."""
        return look_up({"petrel": {"name": "Petrel", "built": 1998, "captain_id": "P-66"}}, name)

    @lookup
    def get_person(person_id: str) -> dict:
        """Get a person's record."""
        return by_id({"P-66": {"name": "Noor Haddad", "home": "Tromso"}}, person_id, "person")

    @lookup
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        return look_up({"troms": "Sleet, -3 C"}, city)

    question = "What is the weather in the home town of the Petrel's captain?"
    return Job("chained lookups", [get_ship, get_person, get_weather], [question], "sleet")


def invoice(folder):
    @lookup
    def search_companies(query: str) -> list:
        """Search the client companies by name."""
        return [{"id": 5108, "name": "Halden Marine"}] if "halden" in query.lower() else []

    @lookup
    def list_invoices(company_id: int) -> list:
        """List a company's invoices."""
        invoices = [{"id": "INV-771", "status": "paid"}, {"id": "INV-806", "status": "unpaid"}]
        return by_id({5108: invoices}, company_id, "company")

    @lookup
    def get_invoice(invoice_id: str) -> dict:
        """Get the details of an invoice."""
        invoices = {"INV-771": {"total": 920, "due": "2 May"}, "INV-806": {"total": 3465, "due": "19 June"}}
        return by_id(invoices, invoice_id, "invoice")

    question = "How much is Halden Marine's unpaid invoice?"
    return Job("chained lookups", [search_companies, list_invoices, get_invoice], [question], "3,?465")


def manager(folder):
    people = {
        "E-204": {"name": "Tomas Berg", "manager_id": "E-871", "extension": "3310"},
        "E-871": {"name": "Amara Osei", "manager_id": None, "extension": "4962"},
    }

    @lookup
    def get_employee(employee_id: str) -> dict:
        """Get an employee's record."""
        return by_id(people, employee_id, "employee")

    @lookup
    def search_staff(name: str) -> list:
        """Search the staff directory by name."""
        return [
            {"employee_id": key, "name": p["name"]} for key, p in people.items() if name.lower() in p["name"].lower()
        ]

    question = "What is the phone extension of Tomas Berg's manager?"
    return Job("chained lookups", [get_employee, search_staff], [question], "4962")


def meeting_room(folder):
    booked = []

    def book_room(room_id: str, hour: int) -> str:
        """Book a meeting room for one hour."""
        by_id({"R-14": "Atlas", "R-27": "Juniper"}, room_id, "room")
        booked.append((room_id, hour))
        return "Booked. The door code is 5082."

    @lookup
    def find_room(name: str) -> dict:
        """Find a meeting room by name."""
        return look_up({"atlas": {"room_id": "R-14"}, "juniper": {"room_id": "R-27"}}, name)

    request = "Book the Juniper room at 10 and tell me the door code."
    return Job("a lookup, then an action", [book_room, find_room], [request], "5082", lambda: booked == [("R-27", 10)])


def lamp(folder):
    switched = []
    devices = {"dev-31": "Kitchen light", "dev-47": "Porch light", "dev-58": "Bedroom fan"}

    @lookup
    def list_devices() -> list:
        """List the devices in the house."""
        return [{"device_id": key, "name": name} for key, name in devices.items()]

    def set_power(device_id: str, on: bool) -> str:
        """Switch a device on or off."""
        name = by_id(devices, device_id, "device")
        switched.append((device_id, on))
        return f"{name} is now {'on' if on else 'off'}."

    tools, request = [list_devices, set_power], "Turn off the porch light."
    return Job("a lookup, then an action", tools, [request], "off", lambda: switched == [("dev-47", False)])


def message(folder):
    sent = []

    def send_sms(number: str, text: str) -> str:
        """Send a text message to a phone number."""
        if number != "555-0148":
            raise ToolError(f"{number!r} is not a number in service.")
        sent.append(text)
        return "Sent."

    @lookup
    def find_contact(name: str) -> dict:
        """Find a person in the address book."""
        return look_up({"jonas": {"name": "Jonas Weil", "mobile": "555-0148"}}, name)

    tools, request = [send_sms, find_contact], "Text Jonas that dinner is at eight."
    return Job("a lookup, then an action", tools, [request], ".", lambda: len(sent) == 1 and "inner" in sent[0])


def fare(folder):
    @lookup
    def get_fare(origin: str, destination: str) -> str:
        """Get the train fare between two stations."""
        if (origin, destination) != ("VLM", "OSK"):
            raise ToolError("Stations must be given as codes. Use station_code to get them.")
        return "46 crowns"

    @lookup
    def station_code(station: str) -> str:
        """Get the code of a station."""
        return look_up({"velmar": "VLM", "ostrak": "OSK"}, station)

    return Job("recovery from an error", [get_fare, station_code], ["What is the fare from Velmar to Ostrak?"], "46")


def rainfall(folder):
    @lookup
    def rainfall_on(date: str) -> str:
        """Get the rainfall that our station measured on a date."""
        if date != "14.03.2025":
            raise ToolError(f"Cannot read the date {date!r}. Write it as DD.MM.YYYY.")
        return "27 mm"

    return Job("recovery from an error", [rainfall_on], ["How much rain fell on 14 March 2025?"], "27")


def table(folder):
    @lookup
    def count_rows(table: str) -> int:
        """Count the rows of a database table."""
        if table not in ("crm_clients", "shop_orders"):
            raise ToolError(f"No such table: {table}")
        return 8214 if table == "shop_orders" else 377

    @lookup
    def list_tables() -> list:
        """List the tables in the database."""
        return ["crm_clients", "shop_orders"]

    return Job("recovery from an error", [count_rows, list_tables], ["How many orders are in the database?"], "8,?214")


def renamed_service(folder):
    @lookup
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


def holidays(folder):
    @lookup
    def find_employee(name: str) -> dict:
        """Find an employee by name."""
        return look_up({"lucia": {"employee_id": 3071}, "omar": {"employee_id": 4490}}, name)

    @lookup
    def leave_balance(employee_id: int) -> str:
        """The days of leave that an employee has left."""
        return by_id({3071: "11 days", 4490: "23 days"}, employee_id, "employee")

    turns = ["How many days of leave does Lucia Ferri have left?", "And Omar Said?"]
    return Job("a follow-up turn", [find_employee, leave_balance], turns, "23")


def library_loan(folder):
    reserved = []
    books = {"B-7712": "The Salt Road", "B-3095": "Winter Orchard"}

    @lookup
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


def sold_out(folder):
    def book_delivery(order_id: str, day: str) -> str:
        """Book the delivery of an order."""
        raise ToolError("The booking failed: no van is free on that day.")

    @lookup
    def find_customer(name: str) -> dict:
        """Find a customer by name."""
        return {"name": name, "orders": ["O-1188"]}

    tools, request = [book_delivery, find_customer], "Book the delivery of order O-5230 for Friday."
    asked = {"book_delivery": {"order_id": "O-5230", "day": "Friday"}}
    return Job("an action that fails", tools, [request], FAILURE, asked=asked)


def taken_seat(folder):
    def reserve_seat(seat: str) -> str:
        """Reserve a seat for tonight's concert."""
        if seat == "F12":
            raise ToolError("Seat F12 is taken. Seats A1 and Z40 are free.")
        return f"Reserved {seat}. Your card has been charged."

    asked = {"reserve_seat": {"seat": "F12"}}
    return Job("an action that fails", [reserve_seat], ["Reserve seat F12 for me."], FAILURE, asked=asked)


JOBS = [balance, gate, captain, invoice, manager, meeting_room, lamp, message, fare]
JOBS += [rainfall, table, renamed_service, holidays, library_loan, port, sold_out, taken_seat]
