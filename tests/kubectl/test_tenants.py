"""``get resources``, ``get functions`` and ``why``, for one who can read only the catalogs."""

import pytest

from fpgaplugin.cache.naming import CLAIMED
from fpgaplugin.kube.unheeded import ANNOTATION
from fpgaplugin.kubectl import selectors
from fpgaplugin.reports import Catalog, OfferedDevice, OfferedFunction, concealed
from fpgaplugin.routes import CATALOG_ROUTE
from tests.kubectl.samples import U55C

U250 = "example.com/u250"
OURS = f'device.attributes["{CLAIMED}"]'


def function(name, platform=U55C, *namespaces):
    restrictions = (tuple(map(concealed, namespaces)),) if namespaces else ()
    keys, platforms = (name, f"id-{name}"), (platform,)
    return OfferedFunction(
        name=name, function_id=keys[1], keys=keys, platforms=platforms, restrictions=restrictions
    )


FUNCTIONS = (
    function("vadd"),
    function("wide", U250),
    function("secret", U55C, "rival"),
    function("ours", U55C, "def*", "other"),
)


def catalog(*states, resource=U55C, **more):
    attributes = {"model": "U55C", "numaNode": 0, "function": None}
    devices = tuple(
        OfferedDevice(resource=resource, state=state, platform=resource, attributes=attributes)
        for state in states
    )
    return Catalog(devices=devices, **{"programming": True, "functions": FUNCTIONS} | more)


@pytest.fixture(autouse=True)
def _tenant(fleet):
    fleet.forbidden |= {"proxy", "nodes"}


@pytest.fixture
def why(fleet, fpga):
    """Makes a pod, and gives the message of each cause by its reason, and the notes."""

    def ask(limits=None, annotations=None, status=None, **spec):
        containers = [{"name": "main", "resources": {"limits": limits or {}}}]
        spec, metadata = {"containers": containers} | spec, {"annotations": annotations or {}}
        fleet.put("pods", "p", "default", metadata, spec=spec, status=status or {})
        found = fpga("why p -o json").json()
        fleet.objects["pods"].pop()
        causes = {each["reason"]: each["message"] for each in found["causes"]}
        return causes, " ".join(found["notes"])

    return ask


@pytest.fixture
def why_claim(fleet, why):
    for name, driver in ((CLAIMED, CLAIMED), ("gpu", "gpu.example.com")):
        spec = {"selectors": [{"cel": {"expression": f'device.driver == "{driver}"'}}]}
        fleet.put("deviceclasses", name, spec=spec)

    def ask(*requests, config=(), status=None):
        named = [{"name": f"r{n}"} | request for n, request in enumerate(requests)]
        devices = {"requests": named, "config": [*config]}
        fleet.put("resourceclaims", "c", "default", spec={"devices": devices}, status=status or {})
        found = why(resourceClaims=[{"name": "x", "resourceClaimName": "c"}])
        fleet.objects["resourceclaims"].pop()
        return found

    return ask


def way(selector="true", device_class=CLAIMED, **more):
    return {
        "deviceClassName": device_class,
        "selectors": [{"cel": {"expression": selector}}],
        **more,
    }


def event(fleet, reason, message, about):
    fleet.put("events", reason, "default", reason=reason, message=message, involvedObject=about)


def test_resources_are_counted_and_a_stale_node_is_marked(fleet, fpga):
    fleet.publish("a", catalog("free", "in-use", "cordoned", "cordoned"))
    fleet.publish("b", catalog("free", "free", "cleaning"))
    fleet.publish("c", catalog("free"), age=3600)
    counted, marked = fpga("get resources -o wide").rows
    assert counted == [U55C, "resource", "7", "3", "1", "3", "cordoned=2,cleaning=1", "2", "a,b"]
    assert marked[:3] == ["<node", "c:", "node-down>"]


def test_a_namespace_sees_only_the_functions_that_it_may_load(fleet, fpga):
    fleet.publish("a", catalog("free", "in-use"))
    fleet.publish("b", catalog("free", resource=U250))
    assert fpga("get functions").rows == [
        ["ours", "id-ours", "1", U55C],
        ["vadd", "id-vadd", "1", U55C],
        ["wide", "id-wide", "1", U250],
    ]
    assert [row[0] for row in fpga("get functions -n rival").rows] == ["secret", "vadd", "wide"]
    fleet.publish("c", catalog("free", functions=None))
    assert "store-unreadable" in fpga("get functions").out


def test_an_operator_needs_no_published_catalog(fleet, fpga):
    fleet.add_node("a", {CATALOG_ROUTE: catalog("free")})
    assert "no node has published a catalog" in fpga("get resources", status=1).err
    fleet.forbidden = {"configmaps", "proxy"}
    assert "add you to kubectl.tenants" in fpga("get resources", status=1).err
    fleet.forbidden = {"configmaps"}
    assert fpga("get resources").rows[0][:4] == [U55C, "resource", "1", "1"]


@pytest.mark.parametrize(
    ("nodes", "count", "expected"),
    [
        (["in-use in-use"], 1, {"busy": f"2 of 2 {U55C} are in use"}),
        (["cordoned"], 1, {"cordoned": f"1 of 1 {U55C} is cordoned by an operator"}),
        (["overheated"], 1, {"overheated": f"1 of 1 {U55C} is too hot"}),
        (["cleaning"], 1, {"cleaning": f"1 of 1 {U55C} is being cleaned after the last holder"}),
        (["molten"], 1, {"molten": f"1 of 1 {U55C} is out of service"}),
        (["free", "free"], 2, {"too-many": f"it asks for 2 {U55C}, and no node has more than 1"}),
        (
            ["free in-use", "free in-use"],
            2,
            {
                "busy": f"2 of 4 {U55C} are in use",
                "scattered": f"2 of 4 {U55C} are free, but it needs 2 on one node",
            },
        ),
        (["in-use", "free"], 1, {}),
    ],
)
def test_why_a_pod_has_no_node(fleet, why, nodes, count, expected):
    for number, states in enumerate(nodes):
        fleet.publish(f"n{number}", catalog(*states.split()))
    causes, notes = why({U55C: str(count), "cpu": "100m"})
    assert causes == expected
    assert ("free on n1, so something else" in notes) == (not expected)


@pytest.mark.parametrize("typed", ["example.com/u55", "example.com/U55C", "xilinx.org/u55c"])
def test_a_mistyped_name_gets_the_nearest(fleet, why, typed):
    fleet.publish("a", catalog("free"))
    fleet.publish("b", catalog("free", resource=U250))
    assert why({typed: "1"})[0]["unknown-name"].endswith(f"did you mean {U55C}?")


def test_another_plugins_resource_is_no_typo(fleet, why):
    fleet.publish("a", catalog("in-use"))
    assert [*why({U55C: "1", "nvidia.com/gpu": "1"})[0]] == ["busy"]


def test_devices_are_counted_as_the_scheduler_counts_them(fleet, why):
    fleet.publish("a", catalog("free"))
    fleet.publish("b", catalog("free", resource=U250))
    init = {"name": "init", "resources": {"limits": {U55C: "1"}}}
    assert why({U55C: "1"}, initContainers=[init])[0] == {}
    assert "too-many" in why({U55C: "1"}, initContainers=[init | {"restartPolicy": "Always"}])[0]
    assert "not on one node" in why({U55C: "1", U250: "1"})[0]["scattered"]
    assert "none-here" in why({U55C: "1"}, nodeSelector={"kubernetes.io/hostname": "b"})[0]


@pytest.mark.parametrize(
    ("asked", "reason", "ending"),
    [
        ("vad", "function-missing", "did you mean vadd?"),
        ("secrets", "function-missing", "on a"),
        ("secret", "function-barred", "in the namespace default"),
        ("wide", "function-unfit", f"does not fit {U55C} on a"),
        (" VADD@sha256:abcd", "cannot-start", "the node's own words"),
    ],
)
def test_why_a_pod_cannot_start(fleet, why, asked, reason, ending):
    fleet.publish("a", catalog("in-use"))
    event(fleet, "Failed", "the node's own words", {"uid": "uid-p"})
    causes, _ = why({U55C: "1"}, {f"{ANNOTATION}.main": asked, ANNOTATION: "vadd"}, nodeName="a")
    assert [*causes] == [reason]
    assert causes[reason].endswith(ending)


def test_a_pod_waits_for_a_device_that_it_was_given_unclean(fleet, why):
    given = (OfferedDevice(resource=U55C, state=s, stage="cleaning") for s in ("in-use", "free"))
    fleet.publish("a", Catalog(devices=tuple(given)))
    causes, _ = why({U55C: "1"}, nodeName="a")
    assert causes["cleaning"].startswith(f"1 of 2 {U55C} on its node is being cleaned")


def test_an_annotation_stops_no_pod_where_programming_is_off(fleet, why):
    fleet.publish("a", catalog("in-use", programming=False, functions=()))
    causes, notes = why({U55C: "1"}, {ANNOTATION: "vadd"}, nodeName="a")
    assert (causes, "programming is off on a" in notes) == ({}, True)


def test_a_running_pod_is_told_what_has_befallen_its_card(fleet, why):
    event(fleet, "FPGADraining", "it is being drained", {"uid": "uid-p"})
    found = why({U55C: "1"}, status={"phase": "Running"}, nodeName="a")
    assert found == ({}, "FPGADraining: it is being drained")


def test_a_quota_explains_a_pod_that_does_not_exist(fleet, fpga):
    fleet.publish("a", catalog("free"))
    fleet.put("pods", "trainer", "default")
    assert "did you mean trainer?" in fpga("why trainr", status=1).err
    assert "has no pod" in fpga("why deploy/web", status=1).err
    counts = {f"requests.{U55C}": "2"}
    fleet.put("resourcequotas", "q", "default", status={"hard": counts, "used": counts})
    assert f"quota: the quota q allows 2 {U55C} and is full" in fpga("why new").out
    event(fleet, "FailedCreate", "exceeded quota: q", {"kind": "ReplicaSet", "name": "web-5d4f"})
    assert "quota: a pod was refused: exceeded quota: q" in fpga("why deploy/web").out


def test_a_workload_is_explained_by_its_pod_that_waits(fleet, fpga):
    fleet.publish("a", catalog("in-use"))
    spec = {"containers": [{"name": "main", "resources": {"limits": {U55C: "1"}}}]}
    for name, owner, phase in (
        ("o", "j-x", "Pending"),
        ("p", "j", "Running"),
        ("q", "j", "Pending"),
    ):
        owners = {"ownerReferences": [{"kind": "Job", "name": owner}]}
        fleet.put("pods", name, "default", owners, spec=spec, status={"phase": phase})
    assert fpga("why job/j").out.startswith("pod/q of job/j in default is Pending")


def test_why_reads_no_other_namespace_and_does_without_events(fleet, why):
    fleet.publish("a", catalog("in-use"))
    fleet.forbidden.add("events")
    causes, notes = why({U55C: "1"})
    assert ([*causes], "events is forbidden" in notes) == (["busy"], True)
    read = {path.split("/")[4] for method, path, _ in fleet.requests if method == "GET"}
    assert read == {"default", "fpgaplugin-catalog"}


def test_why_a_claim_waits(fleet, why_claim, why):
    fleet.publish("a", catalog("free", "overheated", claims=True))
    one, typo = {"exactly": way()}, way(f'{OURS}.model == "U55"')

    assert why_claim(one, {"exactly": way(device_class="gpu", count=9)})[0] == {}
    assert [*why_claim(one, one)[0]] == ["overheated", "scattered"]
    assert why_claim(one, one, status={"allocation": {"devices": {}}})[0] == {}
    assert why_claim({"exactly": typo})[0]["no-match"].endswith("did you mean U55C?")
    assert why_claim({"firstAvailable": [typo, way()]})[0] == {}
    assert "mean model?" in why_claim({"exactly": way(f'{OURS}.modle == "x"')})[0]["unknown-name"]
    assert CLAIMED in why_claim({"exactly": way(device_class=CLAIMED[1:])})[0]["unknown-name"]
    assert why_claim({"exactly": way(f"{OURS}.?absent.orValue(1) == 1")})[0] == {}
    assert "whether or not" in why_claim({"exactly": way(f'{OURS}.model.matches("x")')})[1]
    config = {"opaque": {"driver": CLAIMED, "parameters": {"function": "secret"}}}
    assert [*why_claim(one, config=[config])[0]] == ["function-barred"]
    assert why_claim(one, config=[config | {"requests": ["other"]}])[0] == {}
    assert "no-claim" in why(resourceClaims=[{"name": "x", "resourceClaimName": "absent"}])[0]


def test_a_class_can_be_asked_for_as_a_resource(fleet, why_claim, why, fpga):
    fleet.publish("a", catalog("in-use", claims=True))
    fleet.objects["deviceclasses"][0]["spec"]["extendedResourceName"] = U55C
    assert [row[:3] for row in fpga("get resources").rows] == [
        [U55C, "resource", "1"],
        [CLAIMED, "DeviceClass", "1"],
    ]
    assert [*why({U55C: "1"})[0]] == ["busy"]
    preset = {"opaque": {"driver": CLAIMED, "parameters": {"function": "secret"}}}
    fleet.objects["deviceclasses"][0]["spec"]["config"] = [preset]
    assert [*why({U55C: "1"})[0]] == ["busy", "function-barred"]
    assert [*why({U55C: "1"}, {ANNOTATION: "vadd"})[0]] == ["busy"]


def test_a_name_that_both_apis_serve_is_counted_as_one(fleet, why_claim, why, fpga):
    fleet.publish("a", catalog("in-use", claims=True))
    fleet.publish("b", catalog("in-use"))
    fleet.objects["deviceclasses"][0]["spec"]["extendedResourceName"] = U55C
    assert [row[:3] for row in fpga("get resources").rows] == [
        [U55C, "resource", "2"],
        [CLAIMED, "DeviceClass", "1"],
    ]
    assert why({U55C: "1"})[0] == {"busy": f"2 of 2 {U55C} are in use"}


def test_a_class_is_known_by_the_resource_name_that_every_class_has(fleet, why_claim, why):
    fleet.publish("a", catalog("in-use", claims=True))
    assert [*why({f"deviceclass.resource.kubernetes.io/{CLAIMED}": "1"})[0]] == ["busy"]
    assert why({"deviceclass.resource.kubernetes.io/gpu": "1"})[0] == {}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('A.model == "U55C" &&\n A.numaNode < 1 // or "not"', True),
        ("A['model'] in ['U250', 'a && !b']", False),
        ('!(A.model != "U55C") && !A.model.startsWith("V")', True),
        ('device.attributes["other.io"].root == "r"', True),
        ('A.function == "x"', None),
        ('A.function == "x" && A.numaNode == 1', False),
        ('A.function == "x" || A.numaNode == 0', True),
        ('A.?model.orValue("") == "U55C" && A[?"absent"].orValue(1) == 1', True),
        ('A.?function.orValue("") == ""', None),
        ("has(A.model) && !has(A.absent)", True),
        ("A.model < 1", None),
        ("A.numaNode == 0 ? true : false", None),
        ('__import__("os").getpid() > 0', None),
        ("!" * 5000 + "true", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_selectors(expression, expected):
    attributes = {"model": "U55C", "numaNode": 0, "function": None, "other.io/root": "r"}
    spelt = expression.replace("A.", f"{OURS}.").replace("A[", f"{OURS}[")
    assert selectors.accepts(spelt, attributes) is expected
