from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from agent_core import GuardrailError

from .assistant import conversations


@login_required
@require_POST
def chat(request: HttpRequest) -> JsonResponse:
    if not (text := request.POST.get("text", "").strip()):
        return JsonResponse({"error": "Send the message as the field text."}, status=400)
    request.user.questions.create()
    try:
        result = conversations().open("support", owner=str(request.user.id)).send(text, deps=request.user)
    except GuardrailError as refusal:
        return JsonResponse({"error": str(refusal)}, status=429)
    return JsonResponse({"status": result.status, "text": result.text})


urlpatterns = [path("chat/", chat)]
