"""`perdure`, with a planted leak: the engine keeps every request. A soak of it must fail."""

from perdure.cli import main
from perdure.engine import Engine

kept = []
answer = Engine.answer


def answer_and_keep(engine, request, caller):
    kept.append(request)
    return answer(engine, request, caller)


if __name__ == "__main__":
    Engine.answer = answer_and_keep
    main()
