from django.conf import settings
from django.db import models


class Order(models.Model):
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="orders")
    item = models.TextField()
    cents = models.PositiveIntegerField()
    refunded = models.BooleanField(default=False)


class Question(models.Model):
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="questions")
    asked_at = models.DateTimeField(auto_now_add=True)
