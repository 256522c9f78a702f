"""The set for tuning."""

from . import Question, look_up


def get_weather(city: str) -> str:
    """Get the current weather in a city.

    Args:
        city: The name of the city.
    """
    reports = {
        "oslo": "-7 degrees Celsius, snow",
        "lisbon": "23 degrees Celsius, sunny",
        "nairobi": "19 degrees Celsius, heavy rain",
        "osaka": "12 degrees Celsius, fog",
        "lima": "26 degrees Celsius, cloudy",
    }
    return look_up(reports, city)


def check_stock(product: str) -> dict[str, object]:
    """Get the price of a product and how many units are in stock.

    Args:
        product: The name of the product.
    """
    products: dict[str, dict[str, object]] = {
        "kettle": {"units_in_stock": 37, "price_usd": 24.5},
        "lamp": {"units_in_stock": 112, "price_usd": 61},
        "backpack": {"units_in_stock": 58, "price_usd": 89},
        "toaster": {"units_in_stock": 9, "price_usd": 43},
    }
    return look_up(products, product)


def track_order(order_id: int) -> dict[str, object]:
    """Get the status, carrier, delivery day and product of an order.

    Args:
        order_id: The number of the order.
    """
    orders: dict[str, dict[str, object]] = {
        "4417": {"status": "shipped", "carrier": "DHL", "arrives": "Thursday", "product": "lamp"},
        "9052": {"status": "delayed", "carrier": "FedEx", "arrives": "Monday", "product": "toaster"},
        "2280": {"status": "packed", "carrier": "UPS", "arrives": "Saturday", "product": "backpack"},
    }
    return look_up(orders, str(order_id))


def find_employee(name: str) -> dict[str, object]:
    """Look up an employee's job, phone extension and office city.

    Args:
        name: The employee's name.
    """
    staff: dict[str, dict[str, object]] = {
        "priya": {"job": "accountant", "extension": 5531, "city": "Lisbon"},
        "tomas": {"job": "designer", "extension": 7204, "city": "Osaka"},
        "amara": {"job": "lawyer", "extension": 6648, "city": "Lima"},
    }
    return look_up(staff, name)


TOOLS = [get_weather, check_stock, track_order, find_employee]


QUESTIONS = [
    Question("direct", "What is the temperature in Lisbon right now?", (r"\b23\b",)),
    Question("direct", "How many kettles do we have in stock?", (r"\b37\b",)),
    Question("direct", "What is the status of order 9052?", ("delayed",)),
    Question("direct", "What is Priya's phone extension?", ("5531",)),
    Question("direct", "Tell me the price of the backpack.", (r"\b89\b",)),
    Question("direct", "Which carrier is delivering order #4417?", ("DHL",)),
    Question("direct", "weather osaka", ("fog",)),
    Question("direct", "In which city does Amara work?", ("Lima",)),
    Question(
        "indirect",
        "I'm about to walk across Nairobi. Should I take an umbrella?",
        ("rain", r"\byes\b|should (take|bring)|advis|good idea|recommend"),
    ),
    Question("indirect", "I want to ring Tomas. What do I dial?", ("7204",)),
    Question(
        "indirect", "My parcel, number 2280, still isn't here. Which day should I stay home for it?", ("Saturday",)
    ),
    Question("indirect", "A customer wants a lamp. What should I charge her?", (r"\b61\b",)),
    Question("indirect", "I just met Amara in the lift and wondered what she does here.", ("lawyer",)),
    Question("indirect", "I land in Oslo in an hour. How cold will it be when I step outside?", (r"(-|minus )7\b",)),
    Question("two calls", "What are the temperatures in Lima and in Osaka?", (r"\b26\b", r"\b12\b")),
    Question("two calls", "How many lamps and how many toasters are in stock?", (r"\b112\b", r"\b9\b")),
    Question("two calls", "When does order 4417 arrive, and what is Tomas's job?", ("Thursday", "designer")),
    Question("two calls", "Give me the price of a kettle and the weather in Oslo.", (r"24\.5", "snow")),
    Question("chained", "What is the weather in the city where Priya works?", (r"\b23\b|sunny",)),
    Question("chained", "Find out which product is in order 9052, then tell me its price.", (r"\b43\b",)),
]
