"""Tests a job with a text field on Kafka, by each way in."""

import iblds
from harness.processes import eventually
from iblds_producers import Client
from tests.kafka.jobs import Job
from tests.kafka.test_gateway import GatewayClient, serve
from tests.texts import ticket_records

PAGES = "Hello, please help me. " * 300 + "The parcel is lost."


def test_init_finds_the_text_and_each_way_in_gives_its_words_to_the_model(pipeline, tmp_path):
    job, file, path = Job(pipeline), tmp_path / "job.toml", tmp_path / "model"
    records = ticket_records(300)
    records[7] |= {"subject": PAGES, "label": "shipping"}
    pipeline.send(job.events, "k", records)
    pipeline.run("init", "--events-topic", job.events, "--output", file)
    assert iblds.Job.from_file(file).fields.text == ("subject",)
    pipeline.start("run", file, "--metrics-port", 0)
    web = GatewayClient(serve(pipeline, file, "--timeout", 30, "--allow-explain").port)
    job.examples(300)

    def answer(subject):
        return web.answer({"subject": subject}, job.events, "?await_label=false&explain=true")

    eventually(lambda: answer("hello")["examples"] == 300)
    strongest = answer("my invoice, please")["features"][0]
    assert (strongest["feature"], strongest["value"]) == ("subject", "invoice")
    by_http = answer(PAGES)
    pipeline.send(job.events, "k", [{"id": "new", "subject": PAGES}])
    by_topic = eventually(lambda: [a for a in job.messages(job.names.answers) if a["id"] == "new"])
    assert by_topic[0]["proba"] == by_http["proba"]
    with Client(pipeline.address, prefix=pipeline.names.prefix) as client:
        assert (
            client.ask({"subject": PAGES}, stream=job.events, timeout=60).proba == by_http["proba"]
        )

    def exported():
        done = pipeline.run("state", "export", job.events, path, check=False)
        model = done.returncode == 0 and iblds.load_learner(path.read_bytes())
        return model and model.examples == 300 and model

    assert eventually(exported).predict_proba_one({"subject": PAGES}) == by_http["proba"]
    pipeline.run("forget", "--where", f"subject={records[9]['subject']}")
    assert pipeline.read(job.names.dead_letters) == []
